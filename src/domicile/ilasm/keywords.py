"""ILAsm's keywords and their values, shared by the assembler and the disassembler."""

from domicile.metadata.body import ClauseKind
from domicile.metadata.flags import ElementType as E
from domicile.metadata.keywords import PRIMITIVE_NAMES
from domicile.metadata.opcodes import Op


class FlagKeywords:
    """The keyword phrases of one set of flags, in output order."""

    def __init__(self, *groups: dict[str, int], bits: int = 16, synonyms: dict[str, str] | None = None) -> None:
        """Define the phrases in `groups` for a flags field that is `bits` wide.

        The phrases of one group are mutually exclusive, and a phrase for zero is also printed. `synonyms` maps phrases
        that are parsed but never printed to their canonical forms.
        """
        self.phrases: dict[str, tuple[int, int]] = {}
        for group in groups:
            mask = 0
            for value in group.values():
                mask |= value
            self.phrases |= {phrase: (mask, value) for phrase, value in group.items()}
        self._output_phrases = dict(self.phrases)
        self.phrases |= {phrase: self.phrases.get(canonical, (0, 0)) for phrase, canonical in (synonyms or {}).items()}
        self.first_words = {phrase.split()[0] for phrase in self.phrases}
        self.single_words = self.first_words - {phrase.split()[0] for phrase in self.phrases if " " in phrase}
        self.bits = bits
        self._texts: dict[int, str] = {}

    def format_flags(self, flags: int) -> str:
        """Return the phrases for `flags`, each followed by a space. Bits without a phrase are printed as a number."""
        if flags not in self._texts:
            matching = {
                phrase: value for phrase, (mask, value) in self._output_phrases.items() if flags & mask == value
            }
            raw_flags = "" if sum(matching.values()) == flags else f"flags({flags:#x}) "
            self._texts[flags] = "".join(f"{phrase} " for phrase in matching) + raw_flags
        return self._texts[flags]


def _make_bit_groups(**keywords: int) -> list[dict[str, int]]:
    return [{keyword.rstrip("_"): bit} for keyword, bit in keywords.items()]


def _number_phrases(phrases: str, first: int = 0, step: int = 1) -> dict[str, int]:
    return {phrase: first + step * index for index, phrase in enumerate(phrases.split(", "))}


_VISIBILITY = _number_phrases(
    "private, public, nested public, nested private, nested family, nested assembly, nested famandassem, "
    "nested famorassem"
)
_ACCESS = _number_phrases("privatescope, private, famandassem, assembly, family, famorassem, public")
_ACCESS_SYNONYMS = {"compilercontrolled": "privatescope"}

CLASS_FLAGS = FlagKeywords(
    {"interface": 0x20},
    _VISIBILITY,
    {"abstract": 0x80},
    _number_phrases("auto, sequential, explicit, extended", step=8),
    _number_phrases("ansi, unicode, autochar", step=0x10000),
    *_make_bit_groups(
        import_=0x1000, serializable=0x2000, windowsruntime=0x4000, sealed=0x100, beforefieldinit=0x100000
    ),
    *_make_bit_groups(specialname=0x400, rtspecialname=0x800),
    bits=32,
)
FIELD_FLAGS = FlagKeywords(
    _ACCESS,
    *_make_bit_groups(
        static=0x10, initonly=0x20, literal=0x40, notserialized=0x80, specialname=0x200, rtspecialname=0x400
    ),
    synonyms=_ACCESS_SYNONYMS,
)
METHOD_FLAGS = FlagKeywords(
    _ACCESS,
    *_make_bit_groups(
        hidebysig=0x80, newslot=0x100, specialname=0x800, rtspecialname=0x1000, strict=0x200, abstract=0x400
    ),
    *_make_bit_groups(virtual=0x40, final=0x20, static=0x10, unmanagedexp=0x8, reqsecobj=0x8000),
    synonyms=_ACCESS_SYNONYMS,
)
IMPLEMENTATION_FLAGS = FlagKeywords(
    _number_phrases("cil, native, optil, runtime"),
    {"managed": 0, "unmanaged": 0x4},
    *_make_bit_groups(forwardref=0x10, preservesig=0x80, internalcall=0x1000, synchronized=0x20, noinlining=0x8),
    *_make_bit_groups(aggressiveinlining=0x100, nooptimization=0x40, aggressiveoptimization=0x200, async_=0x2000),
    synonyms={"il": "cil"},
)
PINVOKE_FLAGS = FlagKeywords(
    {"nomangle": 0x1},
    _number_phrases("ansi, unicode, autochar", 2, 2),
    {"lasterr": 0x40},
    _number_phrases("winapi, cdecl, stdcall, thiscall, fastcall", 0x100, 0x100),
    {"bestfit : on": 0x10, "bestfit : off": 0x20},
    {"charmaperror : on": 0x1000, "charmaperror : off": 0x2000},
    synonyms={"platformapi": "winapi"},
)
GENERIC_FLAGS = FlagKeywords(
    {"+": 0x1, "-": 0x2}, {"class": 0x4}, {"valuetype": 0x8}, {"byreflike": 0x20}, {".ctor": 0x10}
)
ACCESSOR_OWNER_FLAGS = FlagKeywords(*_make_bit_groups(specialname=0x200, rtspecialname=0x400))
ASSEMBLY_FLAGS = FlagKeywords(
    *_make_bit_groups(retargetable=0x100, windowsruntime=0x200),
    _number_phrases("cil, x86, ia64, amd64, arm, arm64, noplatform", 0x10, 0x10),
    bits=32,
    synonyms={"legacy library": "", "legacy": "", "library": ""},
)
EXPORT_FLAGS = FlagKeywords(
    {"forwarder": 0x200000},
    {phrase: value for phrase, value in _VISIBILITY.items() if value},
    bits=32,
    synonyms={"private": ""},
)
RESOURCE_FLAGS = FlagKeywords({"public": 0x1, "private": 0x2}, bits=32)
FILE_FLAGS = FlagKeywords({"nometadata": 0x1}, bits=32)
CONVENTIONS = FlagKeywords(
    {"instance": 0x20},
    {"explicit": 0x40},
    _number_phrases("unmanaged cdecl, unmanaged stdcall, unmanaged thiscall, unmanaged fastcall, vararg", 1)
    | {"unmanaged": 0x9},
    bits=8,
    synonyms={"default": ""},
)
PARAMETER_FLAGS = {"in": 0x1, "out": 0x2, "opt": 0x10}
ACCESSORS = {".set": 0x1, ".get": 0x2, ".other": 0x4, ".addon": 0x8, ".removeon": 0x10, ".fire": 0x20}
HANDLERS = {kind.name.lower(): kind for kind in ClauseKind}
SECURITY_ACTIONS = _number_phrases(
    "request, demand, assert, deny, permitonly, linkcheck, inheritcheck, reqmin, reqopt, reqrefuse, prejitgrant, "
    "prejitdeny, noncasdemand, noncaslinkdemand, noncasinheritance",
    1,
)

PRIMITIVES = {name: element for element, name in PRIMITIVE_NAMES.items()}
PRIMITIVES |= {name.replace("uint", "unsigned int"): element for name, element in PRIMITIVES.items()}
PRIMITIVES |= {"wchar": E.CHAR, "refany": E.TYPEDBYREF, "float": E.R4}

MNEMONICS = {op.mnemonic: op for op in Op} | {
    "brnull": Op.BRFALSE,
    "brnull.s": Op.BRFALSE_S,
    "brzero": Op.BRFALSE,
    "brzero.s": Op.BRFALSE_S,
    "brinst": Op.BRTRUE,
    "brinst.s": Op.BRTRUE_S,
    "endfault": Op.ENDFINALLY,
    "ldc.i4.M1": Op.LDC_I4_M1,
    "ldelem.any": Op.LDELEM,
    "stelem.any": Op.STELEM,
    "ldelem.u8": Op.LDELEM_I8,
    "ldind.u8": Op.LDIND_I8,
}
ARGUMENT_OPS = frozenset({Op.LDARG, Op.LDARGA, Op.STARG, Op.LDARG_S, Op.LDARGA_S, Op.STARG_S})
LOCAL_OPS = frozenset({Op.LDLOC, Op.LDLOCA, Op.STLOC, Op.LDLOC_S, Op.LDLOCA_S, Op.STLOC_S})

_FLAG_SETS = (CLASS_FLAGS, FIELD_FLAGS, METHOD_FLAGS, IMPLEMENTATION_FLAGS, PINVOKE_FLAGS, GENERIC_FLAGS)
_MANIFEST_SETS = (ASSEMBLY_FLAGS, EXPORT_FLAGS, FILE_FLAGS, CONVENTIONS)
_OTHER_KEYWORDS = """
    algorithm alignment any array as at auto blob blob_object bstr bytearray byvalstr callconv carray cf clsid const
    constraint currency custom date decimal endmac enum error extends extern false field filetime fixed flags
    fromunmanaged fullorigin handler hresult idispatch illegal implements implicitcom implicitres init iidparam
    iunknown lcid lpstr lpstruct lptstr lpvoid lpwstr marshal mdtoken method modopt modreq noappdomain nomachine
    noprocess not_in_gc_heap notremotable null nullref objectref ole pinned pinvokeimpl prefix1 prefix2 prefix3 prefix4
    prefix5 prefix6 prefix7 prefixref property readonly record retainappdomain retval safearray special storage
    stored_object stream streamed_object struct syschar sysstring tbstr tls to true type unused userdefined value
    variant vector with callmostderived codelabel
"""
# A name that is one of these is quoted, so that other assemblers can read it too.
KEYWORDS = frozenset(
    " ".join(
        [
            *(phrase for flags in (*_FLAG_SETS, *_MANIFEST_SETS) for phrase in flags.phrases),
            *(*PARAMETER_FLAGS, *HANDLERS, *SECURITY_ACTIONS, *PRIMITIVES, *MNEMONICS, _OTHER_KEYWORDS),
        ]
    ).split()
)
