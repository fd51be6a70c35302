import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";
import { ADD_SWAP_PARTITION, activeSwap } from "./swap.ts";

const SWAP_OFF = { id: "swap", kind: { case: "swapOff", value: {} } } as const;

// The tests share one host and run in order.
describeLab("a swap partition", () => {
  let lab, host, agent;
  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    host = await lab.up("v1", { virtual: true });
    await host.exec(`${ADD_SWAP_PARTITION}; systemctl daemon-reload; systemctl restart swap.target`);
    agent = await startLabAgent(lab, host);
  });
  afterAll(() => {
    agent?.close();
    return lab?.destroy();
  });

  async function expectOffAndBack() {
    expect(await activeSwap(host)).toEqual(["/dev/vda2"]);
    await agent.apply([SWAP_OFF]);
    await host.reboot();
    await agent.ready();
    expect([await activeSwap(host), await agent.diff([SWAP_OFF])]).toEqual([[], []]);
    expect((await agent.release(SWAP_OFF)).failure).toBeUndefined();
    expect(await activeSwap(host)).toEqual(["/dev/vda2"]);
    expect(await host.output("sed -n /kkctl/p /etc/fstab; find /etc/systemd -name 'kkctl-swap*'")).toBe("");
  }

  it("that fstab lists stays off, though systemd then finds it by its type", expectOffAndBack);

  it("that only systemd finds stays off", async () => {
    await host.exec("sed -i /swap/d /etc/fstab && systemctl daemon-reload");
    await expectOffAndBack();
  });
});
