/* Stands in for NVIDIA's management library: four GPUs, listed in the reverse of their bus order.
 * In bus order their minors are 200, 203, 202 and 201, which no real GPU has. */
#include <stdint.h>
#include <stdio.h>

struct pci { char legacy_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char id[32]; };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };

__attribute__((constructor)) static void note_loading(void) { fclose(fopen("loaded", "w")); }

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) { *device = index + 1; return 0; }

int nvmlDeviceGetMinorNumber(uintptr_t device, unsigned *minor) { *minor = 200 + device % 4; return 0; }

int nvmlDeviceGetName(uintptr_t device, char *name, unsigned size) {
    snprintf(name, size, "%s", device == 4 ? "NVIDIA GeForce RTX 4070 Ti" : "NVIDIA A100-SXM4-80GB");
    return 0;
}

int nvmlDeviceGetUUID(uintptr_t device, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-00000000-0000-0000-0000-%012u", (unsigned)device);
    return 0;
}

int nvmlDeviceGetPciInfo_v3(uintptr_t device, struct pci *pci) {
    *pci = (struct pci){.bus = 16 - device};
    snprintf(pci->id, sizeof pci->id, "00000000:%02X:00.0", pci->bus);
    return 0;
}

int nvmlDeviceGetMemoryInfo_v2(uintptr_t device, struct memory *memory) {
    memory->total = memory->free = (device == 4 ? 12ULL : 80ULL) << 30;
    return 0;
}
