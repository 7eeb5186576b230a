// What the service and its rules share. Changing this needs a restart.
namespace Shop;

public record Order(string Country, int Quantity, double UnitPrice);

public interface IDiscount
{
    double Percent(Order order);
}
