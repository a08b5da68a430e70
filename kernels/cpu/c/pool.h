// The thread pool. The thread that runs a plan leads, and hands out each op's tasks in turn.
#pragma once

typedef struct ThreadPool ThreadPool;

// `thread` is below the pool's size, and no two tasks that run at once share it.
typedef void Task(const void *context, long index, int thread);

// Runs tasks 0 to count - 1, and returns when all are done. Any thread may take any task.
void parallel(ThreadPool *pool, long count, Task *task, const void *context);

int pool_threads(const ThreadPool *pool);

// Between these two, the calling thread is placed and rounds like the workers.
void pool_enter(ThreadPool *pool);
void pool_leave(ThreadPool *pool);

double seconds_now(void);
