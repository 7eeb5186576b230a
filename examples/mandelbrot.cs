// Draws the Mandelbrot set. Run it with: domicile run examples/mandelbrot.cs [COLUMNS]
using System.Numerics;
using System.Text;

const string Shades = " .:-=+*#%@";
const int Limit = 200;

int columns = args.Length > 0 ? int.Parse(args[0]) : 78;
var view = new View(new Complex(-2.1, -1.15), new Complex(0.7, 1.15), columns, columns * 3 / 8);
var picture = new StringBuilder();
int inside = 0;

for (int row = 0; row < view.Rows; row++)
{
    for (int column = 0; column < view.Columns; column++)
    {
        int steps = StepsToEscape(view.PointAt(column, row));
        if (steps == Limit)
            inside++;
        picture.Append(Shades[steps == Limit ? ^1 : Math.Min(steps / 3, Shades.Length - 2)]);
    }
    picture.AppendLine();
}

Console.Write(picture);
Console.WriteLine($"{inside} of {view.Columns * view.Rows} points never escaped, on .NET {Environment.Version}.");

static int StepsToEscape(Complex point)
{
    Complex z = Complex.Zero;
    int steps = 0;
    for (; steps < Limit && z.Real * z.Real + z.Imaginary * z.Imaginary <= 4; steps++)
        z = z * z + point;
    return steps;
}

record View(Complex Low, Complex High, int Columns, int Rows)
{
    public Complex PointAt(int column, int row) => new(
        double.Lerp(Low.Real, High.Real, (column + 0.5) / Columns),
        double.Lerp(Low.Imaginary, High.Imaginary, (row + 0.5) / Rows));
}
