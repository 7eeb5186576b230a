// A private dependency, in two versions whose layouts and constants differ.
#if NEW
[assembly: System.Reflection.AssemblyVersion("2.0")]
public class Helper { public long Padding = 7; public int Number = 2; public static string Name => "new"; }
#else
[assembly: System.Reflection.AssemblyVersion("1.0")]
public class Helper { public int Number = 1; public static string Name => "old"; }
#endif
