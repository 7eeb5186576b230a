// Edit this while the service runs.
namespace Shop;

public class Discount : IDiscount
{
    public double Percent(Order order) => order switch
    {
        { Quantity: >= 100 } => 15,
        { Quantity: >= 10, Country: "NO" } => 7.5,
        { Quantity: >= 10 } => 5,
        _ => 0,
    };
}
