import { expect, it, onTestFinished } from "vitest";
import { createLab, describeLab, labPlan, runKkctl } from "../support/index.ts";
import { NO_WRITEBACK } from "./power.ts";

// The one virtual host that CI boots.
describeLab("a host with its own kernel", () => {
  it("keeps its modules, sysctls and a hook's work through a power cut, and gives the sysctls back", async () => {
    const lab = await createLab({ cluster: true });
    onTestFinished(() => lab.destroy());
    const host = await lab.up("v1", { virtual: NO_WRITEBACK });
    const kkctl = async (verb, spec) => runKkctl([verb, (await labPlan(lab, { spec })).path], { lab });
    const spec = {
      kernelModules: ["sctp"],
      // The second exists only once the module is loaded.
      sysctls: { "vm.max_map_count": 262144, "net.sctp.hb_interval": 12345, "vm.dirty_bytes": 900_000_000 },
      hooks: { after: [{ name: "stamp", run: "echo done >/var/lib/stamp" }] },
    };
    const state = () =>
      host.output("echo $(lsmod | grep -o '^sctp ') $(sysctl -en vm.max_map_count net.sctp.hb_interval)");
    const before = await state();
    expect(before).toMatch(/^\d+$/);
    // The kernel takes no 0 for the first. Setting the second is the way back.
    const dirty = () => host.output("echo $(sysctl -n vm.dirty_bytes vm.dirty_ratio)");
    const dirtyBefore = await dirty();

    const misspelt = await kkctl("apply", { ...spec, kernelModules: ["stcp"] });
    expect(misspelt.stderr).toMatch(/kernel-refused.*Module stcp not found/s);
    expect(await state()).toBe(before);

    expect(await kkctl("apply", spec)).toMatchObject({ exitCode: 0 });
    await host.writeFile("/var/lib/unsynced", "lost");
    await host.powerOff();
    await host.powerOn();
    expect(await host.output("cat /var/lib/unsynced || true")).toBe("");
    expect(await host.output("cat /var/lib/stamp")).toBe("done");
    expect(await state()).toBe("sctp 262144 12345");

    expect(await kkctl("apply", {})).toMatchObject({ exitCode: 0 });
    expect([await state(), await dirty()]).toEqual([`sctp ${before} 30000`, dirtyBefore]);
  });
});
