using System;
using System.ComponentModel;
using System.Globalization;
using System.Reflection;
using System.Runtime.InteropServices;

namespace Billing;

[TypeConverter(typeof(MoneyConverter))]
public class Money { }

public class MoneyConverter : TypeConverter { }

public static class Api
{
    [DllImport("answer", EntryPoint = "get_answer")]
    public static extern int GetNativeAnswer();

    public static string GetConverterName() => TypeDescriptor.GetConverter(typeof(Money)).GetType().Name;

    public static bool ResolvesOwnTypeName() => Type.GetType(typeof(Money).AssemblyQualifiedName) == typeof(Money);

    public static string GetLocation(string name) => Assembly.Load(name).Location;

    public static string GetSatelliteLocation() =>
        typeof(Api).Assembly.GetSatelliteAssembly(new CultureInfo("de")).Location;

    public static string GetProperty(string name) => (string)AppContext.GetData(name);

    public static string GetBaseDirectory() => AppContext.BaseDirectory;

    public static string GetProgramPath() => Environment.GetCommandLineArgs()[0];
}
