// A Windows program that compiles HLSL files as wgpu's DX12 back end does: `direct3d fxc|dxc FILE...`.
//
// It loads fxc.dll or dxc.dll.
// A file is named STEM.ENTRY_POINT.hlsl. For each it prints a line with "passed" or "refused", the seconds
// of CPU time and the name. The compiler's reasons follow a refusal.

#define COBJMACROS
#include <d3dcompiler.h>
#include <stdio.h>

// The little that is needed of DXC's interfaces, for which MinGW has no header.
typedef struct { const void *text; SIZE_T size; UINT encoding; } DxcBuffer;
typedef struct DxcResult {
    struct {
        void *unknown[3];
        HRESULT (*GetStatus)(struct DxcResult *, HRESULT *);
        HRESULT (*GetResult)(struct DxcResult *, ID3DBlob **);
        HRESULT (*GetErrorBuffer)(struct DxcResult *, ID3DBlob **);
    } *methods;
} DxcResult;
typedef struct DxcCompiler {
    struct {
        void *unknown[3];
        HRESULT (*Compile)(struct DxcCompiler *, DxcBuffer *, LPCWSTR *, UINT, void *, REFIID, DxcResult **);
    } *methods;
} DxcCompiler;
static const GUID DXC_CLASS = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID DXC_COMPILER = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID DXC_RESULT = {0x58346cda, 0xdde7, 0x4497, {0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59}};

static void require(int holds, const char *action, const char *object) {
    if (!holds) {
        fprintf(stderr, "cannot %s %s\n", action, object);
        exit(2);
    }
}

static void *function(const char *library, const char *name) {
    void *found = GetProcAddress(LoadLibraryA(library), name);
    require(found != NULL, "load", library);
    return found;
}

static double cpu_seconds(void) {
    FILETIME unused, user;
    GetProcessTimes(GetCurrentProcess(), &unused, &unused, &unused, &user);
    return (user.dwHighDateTime * 0x1p32 + user.dwLowDateTime) * 1e-7;
}

static HRESULT fxc(const char *text, size_t size, const char *entry, ID3DBlob **errors) {
    pD3DCompile compile = function("fxc.dll", "D3DCompile");
    ID3DBlob *code;
    return compile(text, size, "shader", NULL, NULL, entry, "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0, &code, errors);
}

static HRESULT dxc(const char *text, size_t size, const char *entry, ID3DBlob **errors) {
    HRESULT (*create)(REFCLSID, REFIID, DxcCompiler **) = function("dxc.dll", "DxcCreateInstance");
    DxcCompiler *compiler;
    require(SUCCEEDED(create(&DXC_CLASS, &DXC_COMPILER, &compiler)), "start", "DXC");
    wchar_t wide_entry[MAX_PATH];
    mbstowcs(wide_entry, entry, MAX_PATH);
    LPCWSTR arguments[] = {L"-E", wide_entry, L"-T", L"cs_6_0", L"-HV", L"2018", L"-no-warnings", L"-Ges"};
    DxcBuffer buffer = {text, size, CP_UTF8};
    DxcResult *result;
    HRESULT status = compiler->methods->Compile(compiler, &buffer, arguments, ARRAYSIZE(arguments), NULL, &DXC_RESULT, &result);
    require(SUCCEEDED(status), "call", "DXC");
    result->methods->GetStatus(result, &status);
    result->methods->GetErrorBuffer(result, errors);
    // wgpu takes any message as a refusal.
    return *errors && ID3D10Blob_GetBufferSize(*errors) > 1 ? E_FAIL : status;
}

int main(int count, char **arguments) {
    static char text[1 << 24];
    for (int i = 2; i < count; i++) {
        FILE *file = fopen(arguments[i], "rb");
        require(file != NULL, "open", arguments[i]);
        size_t size = fread(text, 1, sizeof text, file);
        require(feof(file), "read all of", arguments[i]);
        fclose(file);
        char entry[MAX_PATH];
        require(sscanf(arguments[i], "%*[^.].%255[^.]", entry) == 1, "find an entry point in", arguments[i]);

        ID3DBlob *errors = NULL;
        double start = cpu_seconds();
        HRESULT status = (strcmp(arguments[1], "fxc") == 0 ? fxc : dxc)(text, size, entry, &errors);
        double seconds = cpu_seconds() - start;
        printf("%s %.2f %s\n", SUCCEEDED(status) ? "passed" : "refused", seconds, arguments[i]);
        if (FAILED(status) && errors) {
            printf("%.*s\n", (int)ID3D10Blob_GetBufferSize(errors), (char *)ID3D10Blob_GetBufferPointer(errors));
        }
        fflush(stdout);
    }
}
