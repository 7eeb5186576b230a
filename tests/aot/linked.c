/* Uses two separately built libraries, each with a heap and statics of its own. */
#include <pthread.h>
#include <stdio.h>

#include "counter.h"
#include "tally.h"

static int32_t twice(int32_t number) { return 2 * number; }

static int32_t shut_down_too_early(int32_t number) { return 100 * counter_shutdown() + number; }

static void *add(void *unused) {
    for (int i = 0; i < 1000; i++) counter_add(1);
    return unused;
}

int main(void) {
    pthread_t threads[4];
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, add, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    printf("%d %d\n", counter_add(0), tally_add(7));
    counter_Packet packet = {.Tag = 3, .Value = 1LL << 40};
    counter_Span3 span = counter_unpack(&packet, 5);
    printf("%.0f %ld %ld %zu\n", span.Start.X, (long)span.A, (long)span.B, sizeof packet);
    printf("%.4f %d\n", counter_angle((counter_Point){1, 1}), counter_call(twice));
    counter_greet((uint8_t *)"C");
    printf("%d\n", counter_call(shut_down_too_early));
    printf("%d\n", counter_churn());
    printf("%d\n", counter_shutdown());
    printf("%d\n", tally_churn());
    return 0;
}
