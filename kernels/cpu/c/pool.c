// The leader waits for tasks to be done, never for threads to arrive: a worker that is asleep, or
// has lost its core, just takes no tasks. Waiting threads spin briefly and then sleep. They never
// yield, which would give a busy neighbour a whole time slice.
#include "pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SPIN_SECONDS 200e-6
#define APART __attribute__((aligned(128)))  // processors fetch cache lines in pairs

// A counter that threads can sleep on.
typedef struct APART {
  atomic_uint value, sleepers;
} Signal;

typedef struct APART {
  // The thread's own run of tasks, as end << 32 | next. Consecutive tasks read consecutive weights,
  // so a thread that keeps to its run finds each task's start prefetched.
  _Atomic uint64_t tasks;
  ThreadPool *pool APART;
  pthread_t handle;
  cpu_set_t cpus;  // empty to leave it unpinned
} Thread;

struct ThreadPool {
  Signal posted, done;
  Task *task APART;
  const void *context;
  int size APART;
  atomic_bool closing;
  cpu_set_t caller_cpus;
  bool caller_moved;
  unsigned caller_rounding;
  Thread threads[];
};

#ifdef __x86_64__
// Denormals, which a decaying state is full of, cost a hundred cycles each unless they are flushed.
#define FLUSH_DENORMALS 0x9fc0
static unsigned swap_rounding(unsigned mode) {
  unsigned before = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode);
  return before;
}
static void relax(void) { __builtin_ia32_pause(); }
#else
#define FLUSH_DENORMALS 0
static unsigned swap_rounding(unsigned mode) { return mode; }
static void relax(void) {}
#endif

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

static unsigned await_change(Signal *signal, unsigned old) {
  double deadline = 0;
  for (unsigned spins = 1;; spins++) {
    unsigned value = atomic_load(&signal->value);
    if (value != old) return value;
    relax();
    if (spins % 64) continue;
    if (!deadline) deadline = seconds_now() + SPIN_SECONDS;
    if (seconds_now() < deadline) continue;
    atomic_fetch_add(&signal->sleepers, 1);
    syscall(SYS_futex, &signal->value, FUTEX_WAIT_PRIVATE, old, NULL, NULL, 0);
    atomic_fetch_sub(&signal->sleepers, 1);
  }
}

static void advance(Signal *signal, unsigned amount) {
  atomic_fetch_add(&signal->value, amount);
  if (atomic_load(&signal->sleepers))
    syscall(SYS_futex, &signal->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

// Takes tasks from the thread's own run, then from the others'. Gives the number that it did.
static unsigned take_tasks(ThreadPool *pool, int thread) {
  unsigned count = 0;
  for (int offset = 0; offset < pool->size; offset++) {
    _Atomic uint64_t *tasks = &pool->threads[(thread + offset) % pool->size].tasks;
    for (uint64_t run = atomic_load(tasks); (uint32_t)run < run >> 32;) {
      if (!atomic_compare_exchange_weak(tasks, &run, run + 1)) continue;
      // The job is read only after a claim: it cannot end, or change, while a claim is unreported.
      pool->task(pool->context, (uint32_t)run++, thread);
      count++;
    }
  }
  return count;
}

void parallel(ThreadPool *pool, long count, Task *task, const void *context) {
  if (count <= 1 || pool->size == 1) {
    for (long index = 0; index < count; index++) task(context, index, 0);
    return;
  }
  unsigned done = atomic_load(&pool->done.value), goal = done + count;
  pool->task = task;
  pool->context = context;
  for (long thread = 0; thread < pool->size; thread++) {
    uint64_t first = count * thread / pool->size, end = count * (thread + 1) / pool->size;
    atomic_store_explicit(&pool->threads[thread].tasks, end << 32 | first, memory_order_release);
  }
  advance(&pool->posted, 1);
  goal -= take_tasks(pool, 0);
  while (done != goal) done = await_change(&pool->done, done);
}

static bool pin(const cpu_set_t *cpus) {
  return CPU_COUNT(cpus) && !sched_setaffinity(0, sizeof *cpus, cpus);
}

static void *work(void *argument) {
  Thread *self = argument;
  ThreadPool *pool = self->pool;
  pthread_setname_np(pthread_self(), "samebit-cpu");
  pin(&self->cpus);
  swap_rounding(FLUSH_DENORMALS);
  for (unsigned seen = 0; !atomic_load(&pool->closing);) {
    seen = await_change(&pool->posted, seen);
    unsigned count = take_tasks(pool, self - pool->threads);
    if (count) advance(&pool->done, count);
  }
  return NULL;
}

int pool_threads(const ThreadPool *pool) { return pool->size; }

// The caller is pinned only while it leads, so that the threads and processes it starts are not.
void pool_enter(ThreadPool *pool) {
  bool known = !sched_getaffinity(0, sizeof pool->caller_cpus, &pool->caller_cpus);
  pool->caller_moved = known && pin(&pool->threads[0].cpus);
  pool->caller_rounding = swap_rounding(FLUSH_DENORMALS);
}

void pool_leave(ThreadPool *pool) {
  swap_rounding(pool->caller_rounding);
  if (pool->caller_moved) pin(&pool->caller_cpus);
}

void pool_close(ThreadPool *pool) {
  atomic_store(&pool->closing, true);
  advance(&pool->posted, 1);
  for (int thread = 1; thread < pool->size; thread++) pthread_join(pool->threads[thread].handle, NULL);
  free(pool);
}

// `places` has `count` pairs (thread, CPU that it may use). Gives null if the threads cannot start.
ThreadPool *pool_open(long size, const long *places, long count) {
  size_t bytes = sizeof(ThreadPool) + size * sizeof(Thread);
  ThreadPool *pool = aligned_alloc(_Alignof(ThreadPool), bytes);
  if (!pool) return NULL;
  memset(pool, 0, bytes);
  pool->size = size;
  for (long i = 0; i < count; i++) CPU_SET(places[2 * i + 1], &pool->threads[places[2 * i]].cpus);

  sigset_t all, before;  // signals must reach the interpreter's threads, not these
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int started = 1;
  for (; started < size; started++) {
    Thread *thread = &pool->threads[started];
    thread->pool = pool;
    if (pthread_create(&thread->handle, NULL, work, thread)) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (started == size) return pool;
  pool->size = started;
  pool_close(pool);
  return NULL;
}
