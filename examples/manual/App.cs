// The program that the manual's commands run.
System.Console.WriteLine($"Hello with {args.Length} arguments");
