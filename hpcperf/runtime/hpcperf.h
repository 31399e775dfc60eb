/* Marks the phases of a C or C++ program for `hpcperf record`, and declares their needs to `hpcperf power daemon`.
 * With neither, the calls do nothing. Include it in any number of files; there is nothing to link.
 *
 *     hpcperf_phase_begin("wait");
 *     hpcperf_needs(HPCPERF_LOW, HPCPERF_KEEP, HPCPERF_FULL, HPCPERF_UNUSED, HPCPERF_KEEP);
 *     MPI_Barrier(MPI_COMM_WORLD);
 *     hpcperf_phase_end();
 *
 * Call it from one thread of a process. It needs Linux, and GCC or a compiler that has its attributes; under a strict
 * -std=c99 or c11, include it first. Each mark is one write to the spool file, so a crash loses nothing.
 */
#ifndef HPCPERF_H
#define HPCPERF_H

#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

/* HPCPERF_KEEP leaves a need as it is. */
enum { HPCPERF_KEEP = 0, HPCPERF_FULL = 'f', HPCPERF_LOW = 'l', HPCPERF_UNUSED = 'u' };

/* Phases nest. */
void hpcperf_phase_begin(const char *name);
void hpcperf_phase_end(void);
/* The main loop's pass from now on, from 0; below 0 once the loop is over. */
void hpcperf_iteration(int64_t number);
/* What the process needs until its phase ends. */
void hpcperf_needs(int cpu, int memory, int network, int disk, int gpu);

/* The rest is the implementation. Its symbols are weak, so that the linker keeps one copy. */

enum { HPCPERF_NAMES_ = 1024, HPCPERF_NAME_BYTES_ = 248, HPCPERF_DEPTH_ = 64, HPCPERF_RESOURCES_ = 5 };
enum { HPCPERF_DESCRIPTION_, HPCPERF_EVENTS_, HPCPERF_READINGS_ };
enum { HPCPERF_ITERATION_ = 3, HPCPERF_ENTER_ = 8, HPCPERF_LEAVE_ = 9 }; /* of the first name; each takes two codes */
enum { HPCPERF_ENDED_ = 1, HPCPERF_UNBUFFERED_ = 2 };

struct hpcperf_block_ { uint16_t mark, kind; uint32_t track, length; };

struct hpcperf_state_ {
    struct { char magic[8]; int64_t pid, rank, start, until, flags; char node[64]; } header;
    int is_started, is_active, file, daemon, names, depth;
    int64_t retry;
    const char *socket_path;
    char needs[HPCPERF_RESOURCES_], name[HPCPERF_NAMES_][HPCPERF_NAME_BYTES_];
    struct { int name; char needs[HPCPERF_RESOURCES_]; } open[HPCPERF_DEPTH_];
};
__attribute__((weak)) struct hpcperf_state_ hpcperf_;

static int64_t hpcperf_now_(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static const char *hpcperf_variable_(const char *name, const char *otherwise) {
    const char *text = getenv(name);
    return text && *text ? text : otherwise;
}

static void hpcperf_write_(const void *bytes, size_t length) {
    if (hpcperf_.file >= 0 && write(hpcperf_.file, bytes, length) != (ssize_t)length) {
        fputs("hpcperf: the spool file cannot be written. The program goes on unrecorded.\n", stderr);
        close(hpcperf_.file);
        hpcperf_.file = -1;
    }
}

/* Puts a block at `to`, and gives its end. */
static char *hpcperf_pack_(char *to, int kind, const void *content, size_t length) {
    struct hpcperf_block_ block = {0x5048, (uint16_t)kind, 0, (uint32_t)length};
    memcpy(to, &block, sizeof block);
    memcpy(to + sizeof block, content, length);
    return to + sizeof block + length;
}

static void hpcperf_describe_(const char *json) {
    char bytes[2048];
    hpcperf_write_(bytes, (size_t)(hpcperf_pack_(bytes, HPCPERF_DESCRIPTION_, json, strlen(json)) - bytes));
}

/* An event, if `code` is not 0, with the counters at its time. */
static void hpcperf_mark_(int code, int64_t operand) {
    struct rusage usage;
    struct { int64_t time; double cpu_time, page_faults, context_switches; } row;
    uint64_t event[3];
    char bytes[128], *end;
    if (hpcperf_.file < 0) return;
    getrusage(RUSAGE_SELF, &usage);
    row.time = hpcperf_now_();
    row.cpu_time = 1e9 * (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec)
                 + 1e3 * (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
    row.page_faults = (double)(usage.ru_minflt + usage.ru_majflt);
    row.context_switches = (double)(usage.ru_nvcsw + usage.ru_nivcsw);
    event[0] = (uint64_t)row.time;
    event[1] = event[0] + ((uint64_t)1 << 60) + ((uint64_t)code << 48);
    event[2] = (uint64_t)operand;
    end = hpcperf_pack_(bytes, HPCPERF_READINGS_, &row, sizeof row);
    if (code) end = hpcperf_pack_(end, HPCPERF_EVENTS_, event, (code == HPCPERF_ITERATION_ ? 3 : 2) * sizeof *event);
    hpcperf_write_(bytes, (size_t)(end - bytes));
}

static void hpcperf_finish_(void) {
    if (hpcperf_.file < 0 || hpcperf_.header.pid != getpid()) return;
    hpcperf_mark_(0, 0);
    hpcperf_.header.until = hpcperf_now_();
    hpcperf_.header.flags |= HPCPERF_ENDED_;
    if (hpcperf_.file >= 0 && lseek(hpcperf_.file, 0, SEEK_SET) == 0)
        hpcperf_write_(&hpcperf_.header, sizeof hpcperf_.header);
    if (hpcperf_.file >= 0) close(hpcperf_.file);
    hpcperf_.file = -1;
}

/* The rank and the node, by the rules of identity.py. */
static void hpcperf_identify_(void) {
    static const char *const ranks[] = {
        "OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID", "PMIX_RANK", "SLURM_PROCID"};
    const char *node = hpcperf_variable_("SLURMD_NODENAME", NULL), *origin = hpcperf_variable_("HPCPERF_ORIGIN", "");
    const char *equals = strchr(origin, '=');
    struct utsname host;
    size_t index;
    uname(&host);
    if (node && equals && !strcmp(equals + 1, node)) {
        size_t length = (size_t)(equals - origin);
        if (strlen(host.nodename) != length || strncmp(origin, host.nodename, length)) node = NULL;
    }
    snprintf(hpcperf_.header.node, sizeof hpcperf_.header.node, "%.63s", node ? node : host.nodename);
    hpcperf_.header.rank = -1;
    for (index = 0; index < sizeof ranks / sizeof *ranks && hpcperf_.header.rank < 0; index++)
        hpcperf_.header.rank = atol(hpcperf_variable_(ranks[index], "-1"));
}

static void hpcperf_open_(const char *folder) {
    char path[4096];
    hpcperf_identify_();
    memcpy(hpcperf_.header.magic, "HPCSPL01", 8);
    hpcperf_.header.start = hpcperf_.header.until = hpcperf_now_();
    hpcperf_.header.flags = HPCPERF_UNBUFFERED_;
    snprintf(path, sizeof path, "%s/process-%s-%ld-%lld.spool", folder, hpcperf_.header.node, (long)getpid(),
             (long long)hpcperf_.header.start);
    hpcperf_.file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (hpcperf_.file < 0) fprintf(stderr, "hpcperf: %s cannot be written. The program goes on unrecorded.\n", path);
    hpcperf_write_(&hpcperf_.header, sizeof hpcperf_.header);
    hpcperf_describe_("{\"type\":\"series\",\"group\":0,\"periodic\":false,\"channels\":["
                      "{\"name\":\"cpu_time\",\"unit\":\"ns\",\"kind\":\"counter\"},"
                      "{\"name\":\"page_faults\",\"unit\":\"count\",\"kind\":\"counter\"},"
                      "{\"name\":\"context_switches\",\"unit\":\"count\",\"kind\":\"counter\"}]}");
    atexit(hpcperf_finish_);
}

/* Whether there is anything to do. A fork starts afresh, outside every phase. */
static int hpcperf_start_(void) {
    const char *folder;
    if (hpcperf_.is_started && (!hpcperf_.is_active || hpcperf_.header.pid == getpid())) return hpcperf_.is_active;
    if (hpcperf_.is_started && hpcperf_.file >= 0) close(hpcperf_.file);
    if (hpcperf_.is_started && hpcperf_.daemon >= 0) close(hpcperf_.daemon);
    folder = hpcperf_variable_("HPCPERF_SPOOL", hpcperf_variable_("OMPI_HPCPERF_SPOOL", NULL));
    hpcperf_.is_started = 1;
    hpcperf_.socket_path =
        hpcperf_variable_("HPCPERF_POWER_SOCKET", hpcperf_variable_("OMPI_HPCPERF_POWER_SOCKET", NULL));
    hpcperf_.is_active = folder || hpcperf_.socket_path;
    hpcperf_.header.pid = getpid();
    hpcperf_.file = hpcperf_.daemon = -1;
    hpcperf_.names = hpcperf_.depth = 0;
    memset(hpcperf_.needs, '-', HPCPERF_RESOURCES_);
    if (folder) hpcperf_open_(folder);
    return hpcperf_.is_active;
}

/* Whether the message went out. It never waits. */
static int hpcperf_send_(const char *message, size_t length) {
    if (hpcperf_.daemon < 0) {
        struct sockaddr_un address;
        memset(&address, 0, sizeof address);
        address.sun_family = AF_UNIX;
        snprintf(address.sun_path, sizeof address.sun_path, "%s", hpcperf_.socket_path);
        hpcperf_.daemon = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (connect(hpcperf_.daemon, (struct sockaddr *)&address, sizeof address) != 0) return 0;
    }
    return send(hpcperf_.daemon, message, length, MSG_NOSIGNAL) >= 0;
}

/* After a failure it is quiet for a second, on a new connection that says that it needs everything. */
static void hpcperf_tell_(void) {
    char message[HPCPERF_RESOURCES_ + HPCPERF_NAME_BYTES_];
    int depth = hpcperf_.depth < HPCPERF_DEPTH_ ? hpcperf_.depth : HPCPERF_DEPTH_, stale;
    const char *phase = depth ? hpcperf_.name[hpcperf_.open[depth - 1].name] : "";
    if (!hpcperf_.socket_path || hpcperf_now_() < hpcperf_.retry) return;
    memcpy(message, hpcperf_.needs, HPCPERF_RESOURCES_);
    memcpy(message + HPCPERF_RESOURCES_, phase, strlen(phase));
    if (hpcperf_send_(message, HPCPERF_RESOURCES_ + strlen(phase))) return;
    if (!hpcperf_.retry && errno != EAGAIN)
        fputs("hpcperf: the power daemon is away or refuses this user. The program goes on.\n", stderr);
    hpcperf_.retry = hpcperf_now_() + 1000000000;
    stale = hpcperf_.daemon;
    hpcperf_.daemon = -1;
    if (!hpcperf_send_("-----", HPCPERF_RESOURCES_) && hpcperf_.daemon >= 0) {
        close(hpcperf_.daemon);
        hpcperf_.daemon = -1;
    }
    if (stale >= 0) close(stale);
}

/* The index of a name, which is described when it is new. The last one stands for all that have no room. */
static int hpcperf_name_(const char *name) {
    char json[6 * HPCPERF_NAME_BYTES_ + 64], *end = json;
    const unsigned char *letter;
    int index;
    for (index = 0; index < hpcperf_.names; index++)
        if (!strncmp(hpcperf_.name[index], name, HPCPERF_NAME_BYTES_ - 1)) return index;
    if (index == HPCPERF_NAMES_) return index - 1;
    snprintf(hpcperf_.name[index], HPCPERF_NAME_BYTES_, "%s", ++hpcperf_.names == HPCPERF_NAMES_ ? "(other)" : name);
    end += sprintf(end, "{\"type\":\"frame\",\"number\":%d,\"key\":[\"", index + 1);
    for (letter = (const unsigned char *)hpcperf_.name[index]; *letter; letter++)
        end += *letter < ' ' || *letter == '"' || *letter == '\\' ? sprintf(end, "\\u%04x", *letter)
                                                                  : sprintf(end, "%c", *letter);
    strcpy(end, "\",true]}");
    hpcperf_describe_(json);
    return index;
}

__attribute__((weak)) void hpcperf_phase_begin(const char *name) {
    int error = errno;
    if (hpcperf_start_() && hpcperf_.depth++ < HPCPERF_DEPTH_) {
        int index = hpcperf_.open[hpcperf_.depth - 1].name = hpcperf_name_(name ? name : "");
        memcpy(hpcperf_.open[hpcperf_.depth - 1].needs, hpcperf_.needs, HPCPERF_RESOURCES_);
        hpcperf_tell_();
        hpcperf_mark_(HPCPERF_ENTER_ + 2 * index, 0);
    }
    errno = error;
}

__attribute__((weak)) void hpcperf_phase_end(void) {
    int error = errno;
    if (hpcperf_start_() && hpcperf_.depth > 0 && --hpcperf_.depth < HPCPERF_DEPTH_) {
        hpcperf_mark_(HPCPERF_LEAVE_ + 2 * hpcperf_.open[hpcperf_.depth].name, 0);
        memcpy(hpcperf_.needs, hpcperf_.open[hpcperf_.depth].needs, HPCPERF_RESOURCES_);
        hpcperf_tell_();
    }
    errno = error;
}

__attribute__((weak)) void hpcperf_iteration(int64_t number) {
    int error = errno;
    if (hpcperf_start_()) hpcperf_mark_(HPCPERF_ITERATION_, number < 0 || number >> 59 ? 0 : number + 1);
    errno = error;
}

__attribute__((weak)) void hpcperf_needs(int cpu, int memory, int network, int disk, int gpu) {
    const int given[HPCPERF_RESOURCES_] = {cpu, memory, network, disk, gpu};
    int error = errno, index;
    if (hpcperf_start_()) {
        for (index = 0; index < HPCPERF_RESOURCES_; index++)
            if (given[index] == HPCPERF_FULL || given[index] == HPCPERF_LOW || given[index] == HPCPERF_UNUSED)
                hpcperf_.needs[index] = (char)given[index];
        hpcperf_tell_();
    }
    errno = error;
}

#ifdef __cplusplus
}
#endif
#endif
