#include <stdio.h>

#include "counter.h"

int main(void)
{
    counter_add(40);
    printf("%d\n", counter_add(2));
    return counter_shutdown();
}
