// A minimal ASP.NET Core application on Kestrel, which asks itself some questions over loopback.
using System;
using System.Linq;
using System.Net.Http;
using System.Net.Http.Json;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.AspNetCore.Http;
using Microsoft.Extensions.Logging;

var builder = WebApplication.CreateBuilder();
builder.Logging.ClearProviders();
builder.WebHost.UseUrls("http://127.0.0.1:0");
var app = builder.Build();
app.MapGet("/hello/{name}", (string name, int? times) => string.Concat(Enumerable.Repeat($"Hello, {name}! ", times ?? 1)));
app.MapPost("/orders", (Order order) => Results.Created("/orders/1", order with { Quantity = order.Quantity * 2 }));
await app.StartAsync();

using var client = new HttpClient(new SocketsHttpHandler { UseProxy = false }) { BaseAddress = new Uri(app.Urls.Single()) };
client.Timeout = TimeSpan.FromMinutes(10);
Console.WriteLine(await client.GetStringAsync("/hello/Kestrel?times=2"));
using var created = await client.PostAsJsonAsync("/orders", new Order("tea", 21));
Console.WriteLine($"{created.StatusCode} {created.Headers.Location} {await created.Content.ReadAsStringAsync()}");
Console.WriteLine((await client.GetAsync("/absent")).StatusCode);
await app.StopAsync();

record Order(string Item, int Quantity);
