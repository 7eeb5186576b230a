// Newtonsoft.Json round-trips an object graph with cycles, subtypes, generics and converters.
using System;
using System.Collections.Generic;
using Newtonsoft.Json;
using Newtonsoft.Json.Converters;
using Newtonsoft.Json.Linq;

enum Role { Cook, Pilot }
abstract class Vehicle { public int Wheels { get; set; } }
class Bicycle : Vehicle { public bool HasBell; }
class Boat : Vehicle { public decimal Draught { get; set; } }
record struct Point(double X, double Y);
class Member
{
    [JsonProperty("n")] public string Name { get; set; }
    [JsonConverter(typeof(StringEnumConverter))] public Role Role { get; set; }
    public Member Partner { get; set; }
    public List<Vehicle> Vehicles { get; } = new();
    public Dictionary<string, Point?> Places { get; set; }
    public DateTimeOffset Joined { get; set; }
    public Guid Id { get; set; }
    public byte[] Key { get; set; }
    [JsonIgnore] public int Secret { get; set; }
}

class Program
{
    static void Main()
    {
        var first = new Member { Name = "\u00e9\"1\"", Role = Role.Pilot, Key = new byte[] { 1, 2, 255 }, Secret = 5 };
        first.Partner = new Member { Name = "second", Partner = first, Id = new Guid(1, 2, 3, new byte[8]) };
        first.Vehicles.Add(new Bicycle { Wheels = 2, HasBell = true });
        first.Vehicles.Add(new Boat { Draught = 1.25m });
        first.Places = new() { ["home"] = new Point(0.1, -2e30), ["nowhere"] = null };
        first.Joined = new DateTimeOffset(2020, 2, 29, 1, 2, 3, TimeSpan.FromHours(2));
        var settings = new JsonSerializerSettings
        {
            PreserveReferencesHandling = PreserveReferencesHandling.Objects,
            TypeNameHandling = TypeNameHandling.Auto,
        };
        string text = JsonConvert.SerializeObject(first, Formatting.Indented, settings);
        Member back = JsonConvert.DeserializeObject<Member>(text, settings);
        Console.WriteLine(text);
        Console.WriteLine($"{back.Partner.Partner == back} {back.Vehicles[1].GetType()} {back.Places["home"]} {back.Secret}");
        Console.WriteLine(JsonConvert.SerializeObject(back, Formatting.Indented, settings) == text);
        Console.WriteLine(JObject.Parse(text).SelectToken("$.Vehicles[?(@.Wheels > 1)].HasBell"));
        try { JsonConvert.DeserializeObject<Member>("{\"Role\": \"Spy\"}"); }
        catch (JsonException e) { Console.WriteLine(e.Message); }
    }
}
