"""Limits on the nesting of types, which bound the recursion of every algorithm over them."""

from collections.abc import Callable, Iterable

from domicile.metadata.signatures import MAX_NESTING
from domicile.typesystem.errors import LoadError

# Twice the limit of a signature, whose generic parameters are replaced by types from other signatures.
MAX_TYPE_DEPTH = 2 * MAX_NESTING


def check_nesting_depth[Entity](entity: Entity, get_parts: Callable[[Entity], Iterable[Entity]]) -> None:
    """Raise `LoadError` if the nesting depth of `entity` exceeds `MAX_NESTING`.

    `get_parts` returns the children of an entity. The height of each subtree is cached on its root entity.
    """
    name = f"{__name__}.{get_parts.__name__}"

    def compute_height(part: Entity, remaining_depth: int) -> int:
        attributes = vars(part)
        if name not in attributes and remaining_depth >= 0:
            attributes[name] = max(
                [compute_height(child, remaining_depth - 1) + 1 for child in get_parts(part)], default=0
            )
        if attributes.get(name, 0) > remaining_depth:
            reason = f"its definition depends on itself, or nests more than {MAX_NESTING} deep"
            raise LoadError(
                f"Could not load '{entity}': {reason} "
                f"(at least {MAX_NESTING - remaining_depth + attributes.get(name, 0)} levels)."
            )
        result: int = attributes[name]
        return result

    compute_height(entity, MAX_NESTING)
