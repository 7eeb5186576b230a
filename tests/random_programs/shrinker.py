"""Minimize a failing program step by step."""

from random_programs.trees import FIXED, STATEMENT, Node, make_node

_BATCH_SIZE = 24


def _iterate_descendants(tree):
    for part in tree.parts:
        if isinstance(part, Node):
            yield part
            yield from _iterate_descendants(part)


def _make_minimal_node(kind):
    if kind == STATEMENT:
        return make_node(kind, "")
    return make_node(kind, f"Shared<{kind[4:]}>.Value" if kind.startswith("ref ") else f"Id<{kind}>(default)")


def _iterate_simplifications(tree):
    """Yield each tree that differs from `tree` by one replacement."""
    if tree.kind != FIXED:
        yield _make_minimal_node(tree.kind)
        yield from (
            candidate
            for candidate in _iterate_descendants(tree)
            if candidate.kind == tree.kind and candidate.needs <= tree.needs
        )
    for index, part in enumerate(tree.parts):
        if isinstance(part, Node):
            for other in _iterate_simplifications(part):
                yield tree._replace(parts=(*tree.parts[:index], other, *tree.parts[index + 1 :]))


def _iterate_candidates(program):
    for index, method in enumerate(program.methods):
        silenced = [
            method._replace(
                locals=tuple(
                    candidate._replace(epilogue="") if candidate is one else candidate for candidate in method.locals
                )
            )
            for one in method.locals
        ]
        for other in [*silenced, *[method._replace(body=body) for body in _iterate_simplifications(method.body)]]:
            yield program._replace(methods=(*program.methods[:index], other, *program.methods[index + 1 :]))


def shrink_program(program, select_failing_programs):
    """Return a minimized `program`.

    `select_failing_programs` filters a list of programs; it is slow, so it receives batches.
    """
    passed = set()
    while True:
        size, by_text = len(str(program)), {str(candidate): candidate for candidate in _iterate_candidates(program)}
        texts = sorted((text for text in by_text if len(text) < size and text not in passed), key=len)[:_BATCH_SIZE]
        if not texts:
            return program
        failures = [str(candidate) for candidate in select_failing_programs([by_text[text] for text in texts])]
        passed.update(set(texts) - set(failures))
        program = by_text[min(failures, key=len)] if failures else program
