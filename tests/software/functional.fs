// What the F# compiler and FSharp.Core lean on: tail calls, closures, unions, printf's reflection, async and quotations.
module Program

type Tree =
    | Leaf
    | Node of Tree * int * Tree

[<Struct>]
type Totals = { Count: int64; Sum: int64; Least: int64; Most: int64; Label: string }

let rec insert value tree =
    match tree with
    | Leaf -> Node(Leaf, value, Leaf)
    | Node(left, here, right) when value < here -> Node(insert value left, here, right)
    | Node(left, here, right) -> Node(left, here, insert value right)

// Each of these would overflow any stack if its frames stayed.
let rec isEven n = if n = 0 then true else isOdd (n - 1)
and isOdd n = if n = 0 then false else isEven (n - 1)

let rec sumTo n (continuation: int64 -> int64) =
    if n = 0L then continuation 0L else sumTo (n - 1L) (fun total -> continuation (total + n))

let rec count totals n = if n = 0L then totals else add { totals with Count = totals.Count + 1L } n
and add totals n = count { totals with Sum = totals.Sum + n; Most = max totals.Most n } (n - 1L)

let rec primes = Seq.initInfinite ((+) 2) |> Seq.filter (fun n -> seq { 2 .. n / 2 } |> Seq.forall (fun d -> n % d <> 0))

[<EntryPoint>]
let main _ =
    printfn "%A" (List.foldBack insert [ 3; 1; 2 ] Leaf)
    printfn "%b %d" (isEven 10_000_001) (sumTo 3_000_000L id)
    printfn "%A" (count { Count = 0L; Sum = 0L; Least = 0L; Most = 0L; Label = "all" } 3_000_000L)
    printfn "%A %.3f" (primes |> Seq.take 8 |> Seq.toList) (sqrt 2.0)
    printfn "%A" (Map [ "b", Set [ 2; 1 ]; "a", Set.empty ])
    let squares = [ for n in 1..4 -> async { return n * n } ] |> Async.Parallel |> Async.RunSynchronously
    printfn "%A %A" squares <@ fun x -> x + 1 @>
    try failwith "expected" with Failure message -> printfn "%s" message
    0
