// The application is built against OldHome, but by the time it runs this type has moved to NewHome.
#if FORWARD
[assembly: System.Runtime.CompilerServices.TypeForwardedTo(typeof(Crate<>))]
#else
public class Crate<T>(T content)
{
    public T Content => content;

    public struct Label
    {
        public string Text;
    }
}
#endif
