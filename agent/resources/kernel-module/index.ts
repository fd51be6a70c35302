import { kernelModuleDropIn } from "../../../shared/drop-ins.ts";
import { KkError } from "../../../shared/errors.ts";
import type { KernelModule } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { ReadContext } from "../../host/host.ts";
import { inKernel } from "../../system/kernel-modules.ts";
import type { ActContext, Difference, Resource } from "../resource.ts";

const TIMEOUT_MS = 60_000;

interface State {
  readonly present: boolean;
  readonly persisted: boolean;
}

/**
 * The resource for a kernel module. It has no revert: the module stays loaded until a reboot, as something may use it.
 */
export const kernelModule: Resource<KernelModule, State> = {
  async observe({ name }: KernelModule, context: ReadContext): Promise<State> {
    const { path, content } = kernelModuleDropIn(name);
    return {
      present: (await inKernel(context.host, name)) || (await aliasInKernel(name, context)),
      persisted: (await context.host.readText(path)) === content,
    };
  },

  compare({ name }: KernelModule, { present, persisted }: State): Difference | undefined {
    if (!present) return { summary: `load the kernel module ${name}` };
    return persisted ? undefined : { summary: `load the kernel module ${name} at every boot` };
  },

  async apply({ name }: KernelModule, { present, persisted }: State, context: ActContext): Promise<void> {
    if (!present) await load(name, context);
    // A module that is built in gets the file too, since the next kernel may have it as a module.
    const { path, content } = kernelModuleDropIn(name);
    if (!persisted) await context.files.write(path, content, { mode: 0o644 });
  },
};

async function load(name: string, { host, signal }: ReadContext): Promise<void> {
  const { exitCode, stderr } = await host.tryRun(["modprobe", "--", name], { signal, timeoutMs: TIMEOUT_MS });
  if (exitCode === 0) return;
  throw new KkError({
    code: "kernel-refused",
    message: `the kernel module ${name} could not be loaded: ${stderr.trim()}`,
    remedy:
      "Check its name, and install kmod and the running kernel's modules, of which some are in kernel-modules-extra " +
      "or linux-modules-extra. After a kernel upgrade, reboot first.",
  });
}

async function aliasInKernel(alias: string, { host, signal }: ReadContext): Promise<boolean> {
  const { stdout } = await host.tryRun(["modprobe", "--resolve-alias", "--", alias], { signal, timeoutMs: TIMEOUT_MS });
  const found = await Promise.all((stdout.match(/\S+/g) ?? []).map((name) => inKernel(host, name)));
  return found.includes(true);
}
