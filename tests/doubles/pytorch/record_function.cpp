// The shape of at::RecordFunction, in C++, so that the compiler chooses the names and the calling
// convention as it does for PyTorch. A FLAW_ macro breaks one thing.
// NOLINTBEGIN(misc-use-internal-linkage): hotlap finds these by name
#include <array>
#include <cstdint>
#include <map>
#include <memory>

namespace at
{

struct ObserverContext {
    virtual ~ObserverContext() = default;
};

struct RecordFunction {
    const char *text;
    const char *name() const;
    bool isAsync() const;
};

struct RecordFunctionCallback {
    std::unique_ptr<ObserverContext> (*start)(const RecordFunction &);
    void (*end)(const RecordFunction &, ObserverContext *);
    double sampling_probability;
    std::array<bool, 10> scopes;
    bool needs_inputs, needs_outputs, needs_ids;
};

static std::map<uint64_t, RecordFunctionCallback> callbacks;

const char *RecordFunction::name() const
{
#ifdef FLAW_NAME_IS_NO_POINTER
    return reinterpret_cast<const char *>(13); // as if it returned a string_view's length
#else
    return text;
#endif
}

#ifndef FLAW_MISSING_SYMBOL
bool RecordFunction::isAsync() const
{
    return false;
}
#endif

uint64_t addGlobalCallback(RecordFunctionCallback callback)
{
    static uint64_t handle;
#ifdef FLAW_SILENT
    callback.scopes = {};
#endif
    callbacks[++handle] = callback;
    return handle;
}

void removeCallback(uint64_t handle)
{
    callbacks.erase(handle);
}

} // namespace at

// Runs `body`, if there is one, inside a record.
extern "C" void record(const char *name, size_t scope, void (*body)())
{
#ifdef FLAW_SCOPES_RENUMBERED
    scope++;
#endif
    const at::RecordFunction function{name};
    std::map<uint64_t, std::unique_ptr<at::ObserverContext>> contexts;
    for (const auto &[handle, callback] : at::callbacks)
        if (callback.scopes[scope])
            contexts[handle] = callback.start(function);
    if (body)
        body();
#ifndef FLAW_NO_ENDS
    for (const auto &[handle, context] : contexts)
        at::callbacks[handle].end(function, context.get());
#endif
}

extern "C" size_t callback_count()
{
    return at::callbacks.size();
}
// NOLINTEND(misc-use-internal-linkage)
