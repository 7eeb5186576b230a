// Referenced and listed in deps.json, but not shipped.
public static class Absent
{
    public static int Value() => 1;
}
