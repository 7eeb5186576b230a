// Cultures come from the ICU that the framework would use on dotnet, in the run that compiles and in later ones.
using System;
using System.Globalization;

Console.WriteLine(CultureInfo.GetCultures(CultureTypes.AllCultures).Length);
foreach (var name in new[] { "de-DE", "tr-TR", "sv-SE", "ar-SA" })
{
    var culture = new CultureInfo(name);
    Console.WriteLine(string.Create(culture, $"{culture.NativeName} {1234567.89m:C} {new DateTime(2020, 3, 4):D}"));
    Console.WriteLine($"{"i".ToUpper(culture)} {culture.CompareInfo.Compare("\u00e4", "z")}");
}
Console.WriteLine($"{new IdnMapping().GetAscii("b\u00fccher.example")} {"e\u0301".Normalize().Length}");
