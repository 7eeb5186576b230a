// CoreLib's routines that have paths for x86, on every length around the widths of the vectors.
using System;
using System.Buffers;
using System.Buffers.Text;
using System.Collections;
using System.Linq;
using System.Numerics;
using System.Text;

static class Program
{
    static void Digest(string name, string alphabet, Func<string, object> routine)
    {
        var random = new Random(7);
        uint digest = 0;
        for (int length = 0; length < 200; length++)
        {
            // Mostly the alphabet's first letters, so that the rest are found at any distance.
            var text = new char[length];
            for (int i = 0; i < length; i++) text[i] = alphabet[random.Next(random.Next(length) < 2 ? alphabet.Length : 3)];
            foreach (char letter in routine(new string(text)).ToString()) digest = digest * 31 + letter;
        }
        Console.WriteLine($"{name} {digest}");
    }

    static void Main()
    {
        const string Plain = "abc xyzAZ09,\0", Any = Plain + "é\u0161€\ud83c\udfe0";
        var ascii = SearchValues.Create("xz09,AZ");
        var sparse = SearchValues.Create("x\u0161€é9Z\u4e00\u0400");
        var bytes = SearchValues.Create([0xC3, 0xE2, (byte)'x', (byte)'0', (byte)',', 0, 0x81]);
        var words = SearchValues.Create(["abx", "cca ", "zab", "bb0", "Zcc"], StringComparison.OrdinalIgnoreCase);
        var word = SearchValues.Create(["cabx"], StringComparison.Ordinal);
        Digest("find", Any, s => (s.IndexOf('x'), s.LastIndexOf('€'), s.IndexOfAny(['y', 'z', 'a']), s.AsSpan().IndexOfAnyInRange('0', '9'), s.AsSpan().IndexOfAnyExcept('a', 'b', 'c'), s.IndexOf("cx", StringComparison.Ordinal), s.AsSpan().Count('a')));
        Digest("sets", Any, s => (s.AsSpan().IndexOfAny(ascii), s.AsSpan().LastIndexOfAny(ascii), s.AsSpan().IndexOfAny(sparse), s.AsSpan().LastIndexOfAny(sparse), Encoding.UTF8.GetBytes(s).AsSpan().IndexOfAny(bytes)));
        Digest("words", Any, s => (s.AsSpan().IndexOfAny(words), s.AsSpan().IndexOfAny(word), s.IndexOf("CAZ", StringComparison.OrdinalIgnoreCase)));
        Digest("encodings", Any, s => (Encoding.UTF8.GetString(Encoding.UTF8.GetBytes(s)), Encoding.Latin1.GetString(Encoding.Latin1.GetBytes(s)), Encoding.ASCII.GetString(Encoding.ASCII.GetBytes(s)), Ascii.IsValid(s)));
        Digest("cases", Plain, s => (s.ToUpperInvariant(), s.Equals(s.ToLowerInvariant(), StringComparison.OrdinalIgnoreCase), Ascii.Equals(Encoding.ASCII.GetBytes(s), s), s.Replace('a', 'q'), s.Split(' ', ',').Length));
        Digest("base64", Any, s =>
        {
            byte[] data = Encoding.Unicode.GetBytes(s), encoded = Base64Url.EncodeToUtf8(data);
            string text = Convert.ToBase64String(data), hex = Convert.ToHexString(data);
            return (text, hex, Convert.FromBase64String(text).SequenceEqual(data), Base64Url.DecodeFromUtf8(encoded).SequenceEqual(data), Convert.FromHexString(hex).SequenceEqual(data));
        });
        Digest("order", Any, s =>
        {
            byte[] data = Encoding.UTF8.GetBytes(s);
            char[] letters = s.ToCharArray();
            Array.Reverse(data);
            Array.Reverse(letters);
            var flags = new bool[s.Length];
            new BitArray(s.Select(letter => letter == 'a').ToArray()).Not().CopyTo(flags, 0);
            return (Convert.ToHexString(data), new string(letters), string.CompareOrdinal(s, s.Replace('x', 'w')), string.Concat(flags), data.Length < 16 ? default : new Guid(data[..16]));
        });
        var matrix = Matrix4x4.CreateFromYawPitchRoll(0.5f, 1, 2) * Matrix4x4.CreateTranslation(1, 2, 3);
        Console.WriteLine($"{Matrix4x4.Invert(matrix, out var inverse)} {inverse} {Matrix4x4.Transpose(matrix)} {Vector3.Normalize(Vector3.Transform(Vector3.One, matrix))}");
    }
}
