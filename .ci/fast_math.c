// Lavapipe with fast math, as Metal has it. This library is linked to lavapipe and loaded in its place, so
// lavapipe's calls of `LLVMRunPasses` come here. It lets LLVM assume that no float is infinite or NaN, and
// runs the passes that act on that. The file WITNESS shows that it did.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

// From LLVM's C interface, in which every reference is a pointer.
void *LLVMGetFirstFunction(void *), *LLVMGetNextFunction(void *);
void *LLVMGetFirstBasicBlock(void *), *LLVMGetNextBasicBlock(void *);
void *LLVMGetFirstInstruction(void *), *LLVMGetNextInstruction(void *);
int LLVMCanValueUseFastMathFlags(void *);
void LLVMSetFastMathFlags(void *, unsigned);
enum { ALL_FAST_MATH_FLAGS = 0x7f };

static void allow_fast_math(void *module) {
    for (void *function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function)) {
        for (void *block = LLVMGetFirstBasicBlock(function); block; block = LLVMGetNextBasicBlock(block)) {
            for (void *value = LLVMGetFirstInstruction(block); value; value = LLVMGetNextInstruction(value)) {
                if (LLVMCanValueUseFastMathFlags(value)) {
                    LLVMSetFastMathFlags(value, ALL_FAST_MATH_FLAGS);
                }
            }
        }
    }
}

// Returns an error, or null.
void *LLVMRunPasses(void *module, const char *passes, void *machine, void *options) {
    typeof(LLVMRunPasses) *run = dlsym(RTLD_NEXT, "LLVMRunPasses");
    void *error = run(module, passes, machine, options);
    if (error) {
        return error;
    }
    allow_fast_math(module);
    close(creat(WITNESS, 0600));
    return run(module, "sroa,early-cse,instcombine<no-verify-fixpoint>,reassociate,instsimplify", machine, options);
}
