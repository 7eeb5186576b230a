using System;
using System.Collections.Generic;
using System.Dynamic;
using System.IO;
using System.Linq;
using System.Linq.Expressions;
using System.Reflection;
using System.Text.RegularExpressions;
using System.Xml.Serialization;

public interface IStore { int Add(int left, int right); T Find<T>(string key); void Take(out string item); }
public interface IClock { string Now { get; } }
public class Order { public int Id; public List<string> Lines = []; }

public class Logger : DispatchProxy
{
    protected override object Invoke(MethodInfo method, object[] arguments)
    {
        Console.WriteLine($"  {method}({string.Join(",", arguments)})");
        if (method.Name == "Take") arguments[0] = "taken";
        return method.Name switch { "Add" => (int)arguments[0] + (int)arguments[1], "Take" => null, _ => "found" };
    }
}

static class Program
{
    delegate void Swap(ref int left, ref int right);

    static void Main()
    {
        var store = DispatchProxy.Create<IStore, Logger>();
        store.Take(out var item);
        Console.WriteLine($"{store.Add(2, 3)} {store.Find<string>("key")} {item} {DispatchProxy.Create<IClock, Logger>().Now}");

        dynamic bag = new ExpandoObject();
        bag.Count = 2;
        Console.WriteLine($"{bag.Count * 1.5} {((dynamic)"text").Substring(1)}");

        ParameterExpression left = Expression.Parameter(typeof(int).MakeByRefType()), right = Expression.Parameter(typeof(int).MakeByRefType());
        int one = 1, two = 2;
        Expression.Lambda<Swap>(Expression.Assign(left, right), left, right).Compile()(ref one, ref two);
        var parameters = Enumerable.Range(0, 18).Select(_ => Expression.Parameter(typeof(int))).ToArray();
        var sum = Expression.Lambda(parameters.Aggregate<Expression>(Expression.Add), parameters).Compile();
        Console.WriteLine($"{one} {sum.DynamicInvoke([.. Enumerable.Range(0, 18).Cast<object>()])}");

        var pairs = new Regex(@"(?<key>\w+)=(?<value>\d+|'[^']*')", RegexOptions.Compiled | RegexOptions.IgnoreCase);
        Console.WriteLine(pairs.Replace("a=1, Bee='x y', c=?", "${value}:${key}"));

        var serializer = new XmlSerializer(typeof(Order));
        var text = new StringWriter();
        serializer.Serialize(text, new Order { Id = 4, Lines = ["tea"] });
        Console.WriteLine(((Order)serializer.Deserialize(new StringReader(text.ToString()))).Lines[0]);
    }
}
