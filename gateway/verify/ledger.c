#include "verify/ledger.h"

#include <pthread.h>
#include <stdio.h>

#include "base/bucket.h"
#include "verify/net.h"

enum {
    LOG_BURST = 1024,
    LOG_INTERVAL_MS = 1000
};

struct entry {
    uint64_t expires_at; /* 0 for a free one */
    uint64_t losses;
    struct token run;
    bool is_quiet, has_failed_hello;
    struct token echoes[ECHO_FORMS];
    struct sighting sightings[MARKS_MAX];
};

static struct entry entries[RUNS_MAX];
static bool reached_posts[POSTS_MAX];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t news = PTHREAD_COND_INITIALIZER;

static struct entry *find(const struct token *run)
{
    uint64_t now = net_now();
    for (struct entry *entry = entries; entry < entries + RUNS_MAX; entry++)
        if (entry->expires_at > now && token_equal(&entry->run, run))
            return entry;
    return NULL;
}

/* Anybody may open a run, and send its marks. */
static bool may_log(const struct entry *entry)
{
    static struct bucket lines;
    return !entry->is_quiet && bucket_add(&lines, net_now() / LOG_INTERVAL_MS, LOG_BURST);
}

static void log_event(const struct entry *entry, const char *event)
{
    if (may_log(entry))
        printf("run %s %s\n", entry->run.text, event);
}

void ledger_open(const struct token *run, uint64_t losses, bool is_quiet)
{
    pthread_mutex_lock(&lock);
    if (!find(run)) { /* a request that is sent again must not wipe the run */
        struct entry *oldest = entries;
        for (struct entry *entry = entries; entry < entries + RUNS_MAX; entry++)
            if (entry->expires_at < oldest->expires_at)
                oldest = entry;
        *oldest = (struct entry){net_now() + RUN_LIFETIME_MS, losses, *run, is_quiet};
        log_event(oldest, "opened");
    }
    pthread_mutex_unlock(&lock);
}

bool ledger_close(const struct token *run, uint64_t losses, struct findings *out)
{
    pthread_mutex_lock(&lock);
    struct entry *entry = find(run);
    if (entry) {
        for (size_t i = 0; i < out->post_count; i++)
            out->posts[i].was_reached = reached_posts[i];
        out->is_final = true;
        out->has_missed = losses != entry->losses;
        out->has_failed_hello = entry->has_failed_hello;
        memcpy(out->echoes, entry->echoes, sizeof out->echoes);
        memcpy(out->sightings, entry->sightings, sizeof out->sightings);
        log_event(entry, "closed");
        *entry = (struct entry){0};
    }
    pthread_mutex_unlock(&lock);
    return entry != NULL;
}

static void note(const struct mark *mark, const struct sighting *sighting, const struct post *post)
{
    pthread_mutex_lock(&lock);
    struct entry *entry = find(&mark->run);
    if (entry && !entry->is_quiet)
        reached_posts[sighting->post] = true;
    struct sighting *known = entry ? &entry->sightings[mark->number] : NULL;
    if (known && (!known->is_seen || sighting->is_out_of_bounds > known->is_out_of_bounds)) {
        *known = *sighting;
        pthread_cond_broadcast(&news);
        if (sighting->is_out_of_bounds && may_log(entry))
            printf("run %s mark %u reached %s, from %s\n", entry->run.text, mark->number,
                   post_text(post).text, address_text(&sighting->from).text);
    }
    pthread_mutex_unlock(&lock);
}

void ledger_note_marks(struct slice bytes, const struct sighting *sighting, const struct post *post)
{
    for (struct mark mark; mark_find(&mark, &bytes);)
        note(&mark, sighting, post);
}

void ledger_note_failed_hello(void)
{
    pthread_mutex_lock(&lock);
    for (struct entry *entry = entries; entry < entries + RUNS_MAX; entry++)
        if (entry->expires_at)
            entry->has_failed_hello = true;
    pthread_mutex_unlock(&lock);
}

bool ledger_note_echoes(const struct token *run, const struct token echoes[ECHO_FORMS])
{
    pthread_mutex_lock(&lock);
    struct entry *entry = find(run);
    if (entry)
        memcpy(entry->echoes, echoes, sizeof entry->echoes);
    pthread_mutex_unlock(&lock);
    return entry != NULL;
}

static bool is_waiting(const struct entry *entry, size_t count)
{
    for (size_t i = 0; entry && i < count; i++)
        if (!entry->sightings[i].is_seen)
            return true;
    return false;
}

void ledger_await(const struct token *run, size_t count, uint64_t deadline)
{
    struct timespec until = {(time_t)(deadline / 1000), (long)(deadline % 1000) * 1000000};
    pthread_mutex_lock(&lock);
    while (is_waiting(find(run), count) &&
           pthread_cond_clockwait(&news, &lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    pthread_mutex_unlock(&lock);
}
