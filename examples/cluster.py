"""Map a .NET method over a Dask cluster. Each worker opens its own domain when it first unpickles the method.

Requires `pip install distributed`. For a method of your own library, every machine needs the DLL at the same path.
"""

from distributed import Client, LocalCluster

import domicile

if __name__ == "__main__":
    with domicile.Domain() as domain, LocalCluster(n_workers=2, dashboard_address=None) as cluster:
        count_bits = domain.type("System.Numerics.BitOperations").PopCount
        with Client(cluster) as client:
            print(client.gather(client.map(count_bits, range(8))))
