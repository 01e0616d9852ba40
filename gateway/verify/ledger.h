/* The witness's memory: the open runs, and what has arrived for each. It keeps nothing of any other
 * traffic, and of a mark only where it came from and to. Any thread may call it. */
#pragma once

#include "verify/findings.h"

enum {
    RUNS_MAX = 256,
    RUN_LIFETIME_MS = 10 * 60 * 1000
};

/* With no room it forgets the oldest run, whose probe will then be inconclusive. `losses` is the
 * count so far of what could not be read. The witness's own runs are quiet: they are not logged. */
void ledger_open(const struct token *run, uint64_t losses, bool is_quiet);

/* Forgets the run, having added what it saw to `out`. Fails if it is not open. */
MUST_CHECK bool ledger_close(const struct token *run, uint64_t losses, struct findings *out);

/* Notes each mark of an open run in `bytes`. */
void ledger_note_marks(struct slice bytes, const struct sighting *sighting,
                       const struct post *post);

/* It has no mark, so it counts for every open run. */
void ledger_note_failed_hello(void);

/* Fails if the run is not open. */
MUST_CHECK bool ledger_note_echoes(const struct token *run, const struct token echoes[ECHO_FORMS]);

/* Waits until the run's first `count` marks have all been seen, or for the deadline. */
void ledger_await(const struct token *run, size_t count, uint64_t deadline);
