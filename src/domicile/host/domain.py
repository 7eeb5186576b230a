"""`Domain`, which selects in-process or isolated hosting, and its pickled form."""

from functools import cache
from typing import Any

from domicile.host.base_domain import BaseDomain, assign_domain_id, find_domain
from domicile.host.settings import Control, Settings
lazy from domicile.host.remote.parent.domain import IsolatedDomain

# Strong references, so that all tasks in a worker process share the same statics.
_unpickled_domains: list[BaseDomain] = []


class Domain(BaseDomain):
    """A .NET runtime instance with its own heap, statics and threads. It starts when the first type is requested.

    A domain lives until it is closed, or until neither it nor any of its types and objects is reachable.
    """

    def __new__(cls, *, isolation: str | None = None, **options: Any) -> Domain:
        if isolation not in (None, "process"):
            raise ValueError(f"isolation must be 'process' or None, not {isolation!r}")
        if not isolation:
            return super().__new__(cls)
        if cls is not Domain and not issubclass(cls, IsolatedDomain):
            raise TypeError(
                f"{cls.__name__} cannot be isolated: isolation={isolation!r} requires Domain itself or a subclass of "
                f"IsolatedDomain, but {cls.__name__} derives from Domain"
            )
        return super().__new__(_create_isolated_class())

    @property
    def _pickle_reference(self) -> _DomainReference:
        return _DomainReference(self)


@cache
def _create_isolated_class() -> type[Domain]:
    """Return `IsolatedDomain` as a subclass of `Domain`.

    The class is created on first use, so that programs without isolation never import its module.
    """
    return type(IsolatedDomain.__name__, (IsolatedDomain, Domain), {"__doc__": IsolatedDomain.__doc__})


class _DomainReference:
    """A picklable reference to a domain.

    It unpickles as the same domain in this process, and in another process as a domain with equal settings, limits and
    libraries.
    """

    def __init__(self, domain: Domain) -> None:
        self._domain = domain

    def __reduce__(self) -> tuple[Any, ...]:
        domain = self._domain
        return _counterpart, (domain._domain_id, domain._settings, domain._dispatcher.options, domain._libraries.paths)


def _counterpart(domain_id: bytes, settings: Settings, options: Control, libraries: dict[str, str]) -> BaseDomain:
    """Return the domain `domain_id`, with all of `libraries` loaded.

    If this process has no such domain, create it from `settings` and `options`.
    """
    if not (domain := find_domain(domain_id)):
        _unpickled_domains.append(domain := Domain(**options._asdict()))
        domain._settings = settings
        domain = assign_domain_id(domain, domain_id)
    for name, path in libraries.items():
        is_trusted = name not in settings.untrusted
        if name not in domain._libraries.paths or not (is_trusted or name in domain._settings.untrusted):
            domain.load(path, trusted=is_trusted)
    return domain
