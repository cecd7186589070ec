#include "parallel.h"

#include <pthread.h>

#define MAX_THREADS 64

typedef struct {
    Task *task;
    void *argument;
    pthread_mutex_t lock;
    size_t next, stop; /* `stop` falls to the number of a task that fails */
    Outcome outcome;
} Team;

static void *work(void *argument) {
    Team *team = argument;
    pthread_mutex_lock(&team->lock);
    while (team->next < team->stop) {
        const size_t number = team->next++;
        pthread_mutex_unlock(&team->lock);
        const Outcome outcome = team->task(team->argument, number);
        pthread_mutex_lock(&team->lock);
        team->outcome.read_bytes += outcome.read_bytes;
        team->outcome.direct_bytes += outcome.direct_bytes;
        if (outcome.fault.kind && number < team->stop)
            team->stop = number, team->outcome.fault = outcome.fault;
    }
    pthread_mutex_unlock(&team->lock);
    return NULL;
}

Outcome in_parallel(size_t threads, size_t count, Task *task, void *argument) {
    Team team = {
        .task = task, .argument = argument, .lock = PTHREAD_MUTEX_INITIALIZER, .stop = count};
    pthread_t helpers[MAX_THREADS];
    size_t started = 0;
    while (started + 1 < threads && started + 1 < count && started < MAX_THREADS &&
           !pthread_create(&helpers[started], NULL, work, &team))
        started++;
    work(&team);
    while (started) pthread_join(helpers[--started], NULL);
    return team.outcome;
}

void totals_to_starts(i64 *totals, size_t count) {
    i64 sum = 0;
    for (size_t at = 0; at < count; at++) {
        const i64 own = totals[at];
        totals[at] = sum, sum += own;
    }
}
