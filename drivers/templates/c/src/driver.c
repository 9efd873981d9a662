// The __NAME__ driver: runs a task as a process on the node.
//
// A function that can fail returns false and fills in `err`. The bindings free what an export
// returns, so that must be on the heap. The rest is never freed: the instance ends with the call.

#include <stdio.h>
#include <stdlib.h>

#include "json.h"
#include "plugin.h"

#define NAME "__NAME__"
#define VERSION "0.1.0"
#define DEFAULT_STOP_SIGNAL "SIGINT"

// Raise this when the handle's format changes, and keep reading the earlier ones.
#define HANDLE_VERSION 1
// `start` always uses this name, so `recover` and `destroy` know where to look without a handle.
#define MAIN_PROCESS "main"

static const char TASK_SCHEMA[] =
    "{\"type\": \"object\", \"properties\": {"
    "  \"command\": {\"type\": \"string\", \"minLength\": 1, \"description\": \"The program.\"},"
    "  \"args\": {\"type\": \"array\", \"items\": {\"type\": \"string\"},"
    "             \"description\": \"Its arguments.\"},"
    "  \"work_dir\": {\"type\": \"string\", \"description\": \"The absolute path to run it in.\"}"
    "}, \"required\": [\"command\"], \"additionalProperties\": false}";
static const char SETTINGS_SCHEMA[] = "{\"type\": \"object\", \"additionalProperties\": false}";

// A task's `config` block. The host has checked it against TASK_SCHEMA.
typedef struct {
    plugin_string_t command;
    plugin_list_string_t args;
    plugin_string_t work_dir;
} config_t;

static void *resize(void *block, size_t bytes) {
    void *resized = realloc(block, bytes);
    if (!resized) abort();
    return resized;
}

static plugin_string_t text(const char *literal) {
    plugin_string_t copy;
    plugin_string_dup(&copy, literal);
    return copy;
}

static bool fail(driver_error_t *err, uint8_t kind, const char *message) {
    // Every kind holds one string, so any member of the union will do.
    *err = (driver_error_t){.tag = kind, .val.failed = text(message)};
    return false;
}

// A failure to look says nothing about the task, so have the host ask again.
static bool cannot_tell(driver_error_t *err) {
    if (err->tag != DRIVER_ERROR_DENIED) err->tag = DRIVER_ERROR_UNAVAILABLE;
    return false;
}

static bool read_string(json_t value, plugin_string_t *string) {
    return json_string(value, &string->ptr, &string->len);
}

static bool read_strings(json_t list, plugin_list_string_t *strings) {
    for (json_t item; json_next_item(&list, &item); strings->len++) {
        strings->ptr = resize(strings->ptr, (strings->len + 1) * sizeof *strings->ptr);
        if (!read_string(item, &strings->ptr[strings->len])) return false;
    }
    return true;
}

static bool read_config(host_borrow_task_t task, config_t *config, driver_error_t *err) {
    plugin_string_t source;
    host_method_task_config(task, &source);
    json_t block = json_of(source.ptr, source.len);
    json_t value;
    *config = (config_t){0};
    bool read = json_member(block, "command", &value) && read_string(value, &config->command);
    if (json_member(block, "args", &value)) read &= read_strings(value, &config->args);
    if (json_member(block, "work_dir", &value)) read &= read_string(value, &config->work_dir);
    return read || fail(err, DRIVER_ERROR_INVALID, "cannot read the task's config");
}

static bool prepare(config_t *config, process_own_command_t *command, driver_error_t *err) {
    if (config->work_dir.len > 0 && config->work_dir.ptr[0] != '/') {
        return fail(err, DRIVER_ERROR_INVALID, "work_dir must be an absolute path");
    }
    *command = process_constructor_command(&config->command, &config->args);
    if (config->work_dir.len > 0) {
        process_method_command_set_cwd(process_borrow_command(*command), &config->work_dir);
    }
    return true;
}

static driver_handle_t main_handle(void) {
    plugin_string_t state = text("{\"process\":\"" MAIN_PROCESS "\"}");
    return (driver_handle_t){.version = HANDLE_VERSION, .state = {state.ptr, state.len}};
}

// Finds the name of the task's process. `handle` may be null.
static bool read_handle(const driver_handle_t *handle, plugin_string_t *name, driver_error_t *err) {
    if (!handle) {
        *name = text(MAIN_PROCESS);
        return true;
    }
    json_t state = json_of(handle->state.ptr, handle->state.len);
    json_t value;
    if (handle->version == HANDLE_VERSION && json_member(state, "process", &value) &&
        read_string(value, name)) {
        return true;
    }
    char message[64];
    (void)snprintf(message, sizeof message, "cannot read a handle of version %u", handle->version);
    return fail(err, DRIVER_ERROR_FAILED, message);
}

static bool is_running(const process_option_state_t *state) {
    return state->is_some && state->val.tag == PROCESS_STATE_RUNNING;
}

void exports_lifecycle_describe(exports_lifecycle_description_t *ret) {
    *ret = (exports_lifecycle_description_t){
        .name = text(NAME),
        .version = text(VERSION),
        .task_schema = text(TASK_SCHEMA),
        .settings_schema = text(SETTINGS_SCHEMA),
    };
}

void exports_lifecycle_fingerprint(exports_lifecycle_node_report_t *ret) {
    plugin_tuple2_string_string_t *attribute = resize(NULL, sizeof *attribute);
    *attribute = (plugin_tuple2_string_string_t){text("driver." NAME), text("1")};
    ret->health.tag = EXPORTS_LIFECYCLE_HEALTH_HEALTHY;
    ret->attributes = (plugin_list_tuple2_string_string_t){attribute, 1};
}

bool exports_lifecycle_start(host_own_task_t task, driver_handle_t *ret, driver_error_t *err) {
    config_t config;
    process_own_command_t command;
    if (!read_config(host_borrow_task(task), &config, err)) return false;
    if (!prepare(&config, &command, err)) return false;
    plugin_string_t name = text(MAIN_PROCESS);
    if (!process_spawn(host_borrow_task(task), &name, command, err)) return false;
    *ret = main_handle();
    return true;
}

bool exports_lifecycle_recover(host_own_task_t task, driver_handle_t *maybe_handle,
                               exports_lifecycle_recovery_t *ret, driver_error_t *err) {
    plugin_string_t name;
    process_option_state_t state;
    if (!read_handle(maybe_handle, &name, err)) return false;
    if (!process_status(host_borrow_task(task), &name, &state, err)) return cannot_tell(err);
    if (is_running(&state)) {
        ret->tag = EXPORTS_LIFECYCLE_RECOVERY_REATTACHED;
        ret->val.reattached = maybe_handle ? *maybe_handle : main_handle();
    } else {
        ret->tag = EXPORTS_LIFECYCLE_RECOVERY_GONE;
        ret->val.gone.is_some = state.is_some;
        if (state.is_some) ret->val.gone.val = state.val.val.exited;
    }
    return true;
}

bool exports_lifecycle_wait(host_own_task_t task, driver_handle_t *handle,
                            exports_lifecycle_progress_t *ret, driver_error_t *err) {
    plugin_string_t name;
    process_option_state_t state;
    if (!read_handle(handle, &name, err)) return false;
    if (!process_status(host_borrow_task(task), &name, &state, err)) return false;
    if (!state.is_some) {
        return fail(err, DRIVER_ERROR_FAILED, "the host has no record of the task's process");
    }
    if (is_running(&state)) {
        // With no time given, the host calls again when the process has ended.
        ret->tag = EXPORTS_LIFECYCLE_PROGRESS_RUNNING;
        ret->val.running.is_some = false;
    } else {
        ret->tag = EXPORTS_LIFECYCLE_PROGRESS_EXITED;
        ret->val.exited = state.val.val.exited;
    }
    return true;
}

bool exports_lifecycle_stop(host_own_task_t task, driver_handle_t *handle,
                            exports_lifecycle_stop_request_t *request, driver_error_t *err) {
    plugin_string_t name;
    if (!read_handle(handle, &name, err)) return false;
    if (request->tag == EXPORTS_LIFECYCLE_STOP_REQUEST_FORCE) {
        return process_kill(host_borrow_task(task), &name, err);
    }
    plugin_option_string_t named = request->val.graceful.signal;
    plugin_string_t signal = named.is_some ? named.val : text(DEFAULT_STOP_SIGNAL);
    return process_signal(host_borrow_task(task), &name, &signal, err);
}

bool exports_lifecycle_destroy(host_own_task_t task, driver_handle_t *maybe_handle,
                               exports_lifecycle_destruction_t *ret, driver_error_t *err) {
    plugin_string_t name;
    process_option_state_t state;
    if (!read_handle(maybe_handle, &name, err)) return false;
    if (!process_status(host_borrow_task(task), &name, &state, err)) return cannot_tell(err);
    // Even after an exit: a descendant may have been slow to die.
    if (!process_kill(host_borrow_task(task), &name, err)) return cannot_tell(err);
    ret->tag = is_running(&state) ? EXPORTS_LIFECYCLE_DESTRUCTION_DESTROYED
                                  : EXPORTS_LIFECYCLE_DESTRUCTION_GONE;
    return true;
}

bool exports_signals_signal(host_own_task_t task, driver_handle_t *handle, plugin_string_t *signal,
                            driver_error_t *err) {
    plugin_string_t name;
    if (!read_handle(handle, &name, err)) return false;
    return process_signal(host_borrow_task(task), &name, signal, err);
}

bool exports_exec_enter(host_own_task_t task, driver_handle_t *handle, plugin_list_string_t *argv,
                        bool tty, process_own_command_t *ret, driver_error_t *err) {
    (void)handle;
    (void)tty;
    config_t config;
    if (argv->len == 0) return fail(err, DRIVER_ERROR_INVALID, "there is no command to run");
    if (!read_config(host_borrow_task(task), &config, err)) return false;
    config.command = argv->ptr[0];
    config.args = (plugin_list_string_t){argv->ptr + 1, argv->len - 1};
    return prepare(&config, ret, err);
}
