// Built once for each platform.
public static class Platform
{
#if UNIX
    public static string Name() => "unix";
#elif WINDOWS
    public static string Name() => "windows";
#else
    public static string Name() => "portable";
#endif
}
