"""Disassemble, assemble and disassemble again. As a script, this checks the whole class library and FSharp.Core."""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from domicile.ilasm import assemble, disassemble
from domicile.metadata import AssemblyFile, schema
from domicile.shim.sdk import find_sdk

# Columns without tokens or addresses, whose values a round trip must preserve.
COMPARED_COLUMNS = {
    schema.TypeDefRow: ("flags", "name", "namespace"),
    schema.FieldRow: ("flags", "name"),
    schema.MethodDefRow: ("flags", "impl_flags", "name"),
    schema.InterfaceImplRow: (),
    schema.ConstantRow: ("type", "value"),
    schema.CustomAttributeRow: ("value",),
    schema.FieldMarshalRow: ("native_type",),
    schema.DeclSecurityRow: ("action", "permission_set"),
    schema.ClassLayoutRow: ("packing_size", "class_size"),
    schema.FieldLayoutRow: ("offset",),
    schema.EventRow: ("flags", "name"),
    schema.PropertyRow: ("flags", "name"),
    schema.MethodSemanticsRow: ("semantics",),
    schema.MethodImplRow: (),
    schema.ImplMapRow: ("flags", "import_name"),
    schema.AssemblyRow: schema.AssemblyRow._fields,
    schema.AssemblyRefRow: schema.AssemblyRefRow._fields,
    schema.ExportedTypeRow: ("flags", "name", "namespace"),
    schema.ManifestResourceRow: ("flags", "name"),
    schema.GenericParamRow: ("number", "flags", "name"),
    schema.GenericParamConstraintRow: (),
}


def summarize_metadata(file):
    """Return a multiset of the metadata values of `file`.

    Comparing these multisets detects omissions that a comparison of disassemblies would miss.
    """
    summary = Counter()
    for row_type, columns in COMPARED_COLUMNS.items():
        summary.update((row_type.__name__, *(getattr(row, name) for name in columns)) for row in file.tables[row_type])
    summary.update(row for row in file.tables[schema.ParamRow] if row.flags or row.name)
    summary.update(file.field_data.values())
    for row in file.tables[schema.MethodDefRow]:
        if row.rva:
            body = file.body(row.rva)
            summary[
                row.name, len(body.code), body.max_stack, body.init_locals, *(clause[:3] for clause in body.clauses)
            ] += 1
    return summary


def reassemble_image(file):
    """Disassemble and reassemble `file`, assert that its text and metadata are unchanged, and return the new image."""
    first = disassemble(file)
    with tempfile.TemporaryDirectory() as directory:
        for name, content in first.resources.items():
            Path(directory, name).parent.mkdir(exist_ok=True)
            Path(directory, name).write_bytes(content)
        image = assemble(first.text, f"{directory}/{Path(file.path).stem}.il")
    copy = AssemblyFile(image, file.path)
    second = disassemble(copy)
    for before, after in zip(first.text.split("\n"), second.text.split("\n"), strict=True):
        assert before == after, f"{before}\nbecame\n{after}"
    assert second.resources == first.resources
    before, after = summarize_metadata(file), summarize_metadata(copy)
    assert before == after, f"lost {list(before - after)[:3]}, gained {list(after - before)[:3]}"
    return image


def list_framework_assemblies():
    return sorted(max(Path(find_sdk().root).glob("shared/Microsoft.NETCore.App/10.*")).glob("*.dll"))


def main(paths):
    failures = 0
    for path in paths or [*list_framework_assemblies(), Path(find_sdk().directory, "FSharp", "FSharp.Core.dll")]:
        start = time.process_time()
        try:
            reassemble_image(AssemblyFile.open(str(path)))
        except Exception as error:
            failures += 1
            print(f"FAILED {path}: {error!r}", flush=True)
        else:
            print(f"{time.process_time() - start:6.1f} s  {Path(path).name}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
