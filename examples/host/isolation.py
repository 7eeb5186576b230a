"""`isolation="process"`: a crash in native code terminates the domain, but not the host."""

import domicile

with domicile.Domain(isolation="process", timeout=5, memory_limit=256 << 20) as domain:
    print(domain.type("System.Math").Abs(-42))
    try:
        domain.type("System.Runtime.InteropServices.Marshal").WriteByte(1 << 20, 0)  # This address is unmapped.
    except domicile.Exited as error:
        print("Exited:", error)
print("the host goes on")
