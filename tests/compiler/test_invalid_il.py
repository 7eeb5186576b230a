"""Each `InvalidProgramException` names the method, the IL offset and the reason."""

from domicile.ilasm import assemble_file
from domicile.shim.sdk import write_runtime_config
from support.harness import run_domicile

SPAN = "valuetype [System.Runtime]System.ReadOnlySpan`1<char>"
BODIES = {
    "BoxesSpan": f".locals init ({SPAN}) ldloc.0 box {SPAN} nop call void [System.Runtime]System.GC::KeepAlive(object)",
    "ConstrainsSpan": f".locals init ({SPAN}) ldloca.s 0 constrained. {SPAN} "
    "callvirt instance object [System.Runtime]System.Object::MemberwiseClone() pop",
    "CallsVararg": "nop nop nop call vararg void Variable()",
    "PopsNothing": "nop nop nop nop pop",
}
BOX_REASON = "a value of the byref-like type 'System.ReadOnlySpan`1[System.Char]' cannot be boxed"
EXPECTED = [
    f"<Module>::BoxesSpan IL_0001: {BOX_REASON}",
    f"<Module>::ConstrainsSpan IL_0002: {BOX_REASON}",
    "<Module>::CallsVararg IL_0003: Vararg calling convention not supported.",
    "<Module>::PopsNothing IL_0004: the stack is empty",
]
PRINT_MESSAGE = """
  .try {{ call void {name}() leave After{name} }}
  catch [System.Runtime]System.InvalidProgramException {{
    callvirt instance string [System.Runtime]System.Exception::get_Message()
    call void [System.Console]System.Console::WriteLine(string)
    leave After{name}
  }}
  After{name}: nop
"""


def test_message_contains_method_offset_and_reason(tmp_path):
    source_path, program = tmp_path / "invalid.il", tmp_path / "invalid.dll"
    methods = [f".method static void {name}() {{ {body} ret }}" for name, body in BODIES.items()]
    calls = "".join(PRINT_MESSAGE.format(name=name) for name in BODIES)
    main = f".method static void Main() {{ .entrypoint {calls} ret }}"
    source_path.write_text("\n".join([".method static vararg void Variable() { ret }", *methods, main]))
    program.write_bytes(assemble_file(str(source_path), program.name).image)
    write_runtime_config(str(program), {})
    outcome = run_domicile("run", program)
    assert outcome.stdout.splitlines() == EXPECTED, outcome.stderr
