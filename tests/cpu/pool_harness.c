// Drives the pool with tasks that count themselves. Usage: pool_harness THREADS running|stalled
#define _GNU_SOURCE
#include <stdio.h>

#include "../../kernels/cpu/c/pool.c"

#define MOST_TASKS 97
#define JOBS 20000

static long runs[MOST_TASKS], occupied[64], clashes;
static atomic_long arrived;

static void count(const void *context, long index, int thread) {
  if (occupied[thread]++) clashes++;
  runs[index] += *(const long *)context;
  occupied[thread]--;
}

// Ends only when every thread of the pool is inside one.
static void meet(const void *context, long index, int thread) {
  atomic_fetch_add(&arrived, 1);
  while (atomic_load(&arrived) < *(const long *)context) usleep(100);
}

int main(int argc, char **argv) {
  long threads = atol(argv[1]), wrong = 0;
  ThreadPool *pool = pool_open(threads, NULL, 0);
  usleep(20000);
  parallel(pool, threads, meet, &threads);
  if (!strcmp(argv[2], "stalled")) {  // as if no worker ever got a core again
    atomic_store(&pool->closing, true);
    advance(&pool->posted, 1);
    for (int thread = 1; thread < threads; thread++) pthread_join(pool->threads[thread].handle, NULL);
  }
  for (long job = 1; job <= JOBS; job++) {
    long tasks = job * 7 % (MOST_TASKS + 1);
    memset(runs, 0, sizeof runs);
    parallel(pool, tasks, count, &job);
    for (long index = 0; index < MOST_TASKS; index++) wrong += runs[index] != (index < tasks ? job : 0);
    if (job % 500 == 0) usleep(1000);  // long enough for the workers to fall asleep
  }
  printf("%ld met, %ld wrong, %ld clashes\n", atomic_load(&arrived), wrong, clashes);
}
