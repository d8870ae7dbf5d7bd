#include "base/progress.h"

#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#define QUIET_TIME (500 * MILLISECOND)
#define REDRAW_TIME (100 * MILLISECOND)

// Between a daemon's command and its scan or download lie layers that have no business with the client.
static _Thread_local ProgressRelay thread_relay;

struct Progress {
    ProgressStyle style;
    ProgressRelay relay;
    char *task, *subject;
    uint64_t total;
    int64_t started;
    _Atomic uint64_t done;
    _Atomic int64_t next_draw;
};

void progress_relay(ProgressRelay relay) {
    thread_relay = relay;
}

static void draw_bar(const Progress *progress, uint64_t done, double rate, double seconds_left) {
    static const char bar[] = "####################                    ";
    const int width = (int)sizeof bar / 2;
    g_autofree char *name = g_path_get_basename(progress->subject);
    g_autofree char *subject = text_printable(name);
    g_autofree char *amount = text_format_size(done);
    g_autofree char *speed = text_format_size((uint64_t)rate);
    fprintf(stderr, "\r\033[K%s %.16s ", progress->task, subject);
    if (progress->total) {
        int filled = (int)((double)MIN(done, progress->total) / (double)progress->total * width);
        fprintf(stderr, "[%.*s] %s, %s/s, %.0f s", width, bar + width - filled, amount, speed, seconds_left);
    } else {
        fprintf(stderr, "%s, %s/s", amount, speed);
    }
}

static void send_to_relay(const Progress *progress) {
    g_autofree char *done = g_strdup_printf("%" PRIu64, (uint64_t)progress->done);
    g_autofree char *total = g_strdup_printf("%" PRIu64, progress->total);
    progress->relay.send(progress->relay.context,
                         (const char *[]){done, total, progress->task, progress->subject, NULL});
}

static void draw(const Progress *progress) {
    if (progress->relay.send) {
        send_to_relay(progress);
        return;
    }
    uint64_t done = progress->done;
    double rate = (double)done * SECOND / (double)(clock_now() - progress->started);
    double seconds_left = done && progress->total > done ? (double)(progress->total - done) / rate : 0;
    if (progress->style == PROGRESS_BAR) {
        draw_bar(progress, done, rate, seconds_left);
        return;
    }
    g_autoptr(json_t) event =
        json_pack("{ss so sI sI sI sf}", "task", progress->task, "subject", text_to_json(progress->subject),
                  "done", (json_int_t)done, "total", (json_int_t)progress->total, "rate", (json_int_t)rate,
                  "seconds_left", seconds_left);
    g_autofree char *line = json_dumps(event, JSON_REAL_PRECISION(3));
    fprintf(stderr, "%s\n", line);
}

static void draw_if_due(Progress *progress) {
    if (progress->style == PROGRESS_NONE && !progress->relay.send) return;
    int64_t due = progress->next_draw, now = clock_now();
    if (now >= due && atomic_compare_exchange_strong(&progress->next_draw, &due, now + REDRAW_TIME))
        draw(progress);
}

Progress *progress_new(ProgressStyle style, const char *task, const char *subject, uint64_t total) {
    Progress *progress = g_new(Progress, 1);
    int64_t now = clock_now();
    *progress = (Progress){style,
                           thread_relay,
                           g_strdup(task),
                           g_strdup(subject),
                           total,
                           now,
                           0,
                           thread_relay.send ? now : now + QUIET_TIME};
    draw_if_due(progress); // a relay's receiver keeps the quiet time, and so must hear of the start
    return progress;
}

void progress_add(Progress *progress, uint64_t bytes) {
    progress->done += bytes;
    draw_if_due(progress);
}

void progress_set(Progress *progress, uint64_t done) {
    progress->done = done;
    draw_if_due(progress);
}

uint64_t progress_done(const Progress *progress) {
    return progress->done;
}

void progress_free(Progress *progress) {
    if (progress->relay.send) {
        send_to_relay(progress);
    } else if (progress->next_draw != progress->started + QUIET_TIME) {
        if (progress->style == PROGRESS_BAR)
            fputs("\r\033[K", stderr);
        else
            draw(progress);
    }
    g_free(progress->task);
    g_free(progress->subject);
    g_free(progress);
}
