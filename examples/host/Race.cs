using System.Threading;

public static class Race
{
    static int balance = 100;

    static void Withdraw()
    {
        if (balance >= 100) balance -= 100;
    }

    // Two threads withdraw all that there is. Can the result be -100?
    public static int Run()
    {
        Thread first = new(Withdraw), second = new(Withdraw);
        first.Start();
        second.Start();
        first.Join();
        second.Join();
        return balance;
    }
}
