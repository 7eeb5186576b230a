/* The other side of the programs in this folder. */
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For each shape: a call that changes it, the same with the registers nearly used up, and both as callbacks. */
#define SHAPE(name, fields, change) \
    typedef struct fields name; \
    name step_##name(name s) { change; return s; } \
    name late_##name(long a, long b, long c, long d, long e, double f, double g, double h, double i, double j, \
                     double k, double l, name s, long *sum, float m) { \
        *sum = a + 2 * b + 3 * c + 4 * d + 5 * e + f + 2 * g + 3 * h + 4 * i + 5 * j + 6 * k + 7 * l + 8 * m; \
        return step_##name(s); \
    } \
    name back_##name(name (*f)(name), name s) { return step_##name(f(s)); } \
    name lateback_##name(name (*f)(long, long, long, long, long, double, double, double, double, double, double, \
                                   double, name, long, float), name s) { \
        return step_##name(f(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, s, 13, 14)); \
    }

SHAPE(Bytes3, { uint8_t a; uint8_t b; uint8_t c; }, (s.a += 1, s.b += 2, s.c += 3))
SHAPE(Ints3, { int a; int b; int c; }, (s.a += 1, s.b += 2, s.c += 3))
SHAPE(Floats3, { float a; float b; float c; }, (s.a += 1, s.b += 2, s.c += 3))
SHAPE(IntFloatDouble, { int a; float b; double c; }, (s.a += 1, s.b += 2, s.c += 3))
SHAPE(DoubleShorts, { double a; short b; short c; }, (s.a += 1, s.b += 2, s.c += 3))
SHAPE(Longs3, { long a; long b; long c; }, (s.a += 1, s.b += 2, s.c += 3))
SHAPE(Packed, __attribute__((packed)) { uint8_t a; int b; short c; }, (s.a += 1, s.b += 2, s.c += 3))
SHAPE(Union, { union { float a; int b; }; double c; }, (s.b += 2, s.c += 3))
SHAPE(Buffer, { float a[4]; }, (s.a[0] += 1, s.a[3] += 3))
SHAPE(Nested, { Floats3 a; float b; }, (s.a.c += 1, s.b += 2))
SHAPE(Flagged, { int a; char b; double c; }, (s.a = !s.a, s.b += 2, s.c += 3))

int whole_register(int value) { return value; }
long dirty(void) { return 0x123456789abcff80; }
double sum_of(int count, ...) {
    va_list list;
    double sum = 0;
    va_start(list, count);
    while (count--) sum += va_arg(list, double);
    va_end(list);
    return sum;
}

void *identity(void *pointer) { return pointer; }
int fail_with(int code) { if (code) errno = code; return -1; }
int halve(int number, int *half) { *half = number / 2; return number % 2 ? (int)0x80070057 : 0; }
void exchange(long *place, long value) { *place = value; }

void shout(char **text) {
    char *louder = malloc((*text ? strlen(*text) : 0) + 2);
    sprintf(louder, "%s!", *text ? *text : "");
    free(*text);
    *text = louder;
}
void shout_all(char **texts, int count) { while (count--) shout(texts + count); }
void make_squares(int **items, short *count) {
    *items = malloc(4 * sizeof(int));
    for (*count = 0; *count < 4; ++*count) (*items)[*count] = *count * *count;
}
void make_words(char ***words) {
    *words = calloc(2, sizeof(char *));
    shout_all(*words, 2);
}

typedef struct { char *name; int flag; int (*twice)(int); char code[4]; int16_t digits[3]; } Record;
void revise(Record *record) {
    shout(&record->name);
    record->flag = !record->flag;
    record->digits[2] = record->twice ? record->twice(record->digits[0]) : -1;
    record->code[0] = '#';
}
void revise_all(Record *records, int count) { while (count--) revise(records + count); }
Record revised(Record record) { record.name = strdup(record.name); revise(&record); return record; }
Record *new_record(void) { Record *record = calloc(1, sizeof(Record)); revise(record); return record; }
void renew(Record **record) { revise(*record); }

char *converse(char *(*f)(const char *, char **, int, int *, int, char *, Record *)) {
    char *reply = strdup("old"), *all = malloc(200), buffer[32] = "buffer";
    int items[] = {1, 2, 3};
    Record record = {strdup("record"), 1};
    char *result = f("h\xc3\xa9", &reply, 7, items, 3, buffer, &record);
    sprintf(all, "%s %s %d %s %s %d", result, reply, items[2], buffer, record.name, record.flag);
    free(result), free(reply), free(record.name);
    return all;
}
int call(int (*f)(int), int value) { return f(value); }

static void *run(void *f) { return (void *)(long)call(f, 21); }
int call_on_new_thread(int (*f)(int)) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, run, f);
    pthread_join(thread, &result);
    return (long)result;
}
