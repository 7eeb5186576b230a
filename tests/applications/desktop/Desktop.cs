// On .NET 10 these types live in three assemblies, which the mscorlib facade forwards to.
class Program
{
    static int Main()
    {
        var words = new System.Collections.Generic.List<string>();
        words.Add("from");
        words.Add("the desktop");
        for (int i = 0; i < words.Count; i++)
            System.Console.WriteLine(words[i]);
        return words.Count;
    }
}
