import { existsSync, readFileSync, statSync } from "node:fs";
import { basename } from "node:path";
import { rootLayers } from "./cache/rootfs.ts";
import { eventually } from "./eventually.ts";
import { Host, isBooted } from "./host.ts";
import { run, script } from "./shell.ts";

/** A host in namespaces of this machine, whose kernel it shares. */
export class NamespaceHost extends Host {
  private readonly netns = `/run/netns/${basename(this.labDir)}.${this.name}`;
  private launcher: string | undefined;

  async powerOn(): Promise<void> {
    if (this.initPid()) return;
    await this.powerOff(); // a host that shut itself down leaves its network behind
    const layers = await rootLayers(this.options.variant ?? "bare", this.options.packages);
    this.launcher = await this.control("start", String(this.octet), layers.join(":"));
    if (this.partitions.length > 0) await this.applyPartitions();
    let state = "";
    await eventually(async () => {
      if (!existsSync(`/proc/${this.launcher}`)) return true;
      state = await this.bootState(120_000);
      return isBooted(state);
    }).catch(() => undefined);
    await this.requireBooted(state);
  }

  async powerOff(): Promise<void> {
    await this.control("stop");
    this.launcher = undefined;
  }

  /** An id counts only in the host's network and root: entering any other process would mean the machine's files. */
  initPid(): string | undefined {
    try {
      const pid = readFileSync(`/proc/${this.launcher}/task/${this.launcher}/children`, "utf8").trim();
      const isOurs = statSync(`/proc/${pid}/ns/net`).ino === statSync(this.netns).ino;
      return isOurs && existsSync(`/proc/${pid}/root/run/lab/ready`) ? pid : undefined;
    } catch {
      return undefined;
    }
  }

  protected enter(argv: string[]): string[] {
    const pid = this.initPid();
    if (!pid) throw new Error(`${this.name} is not running`);
    return ["nsenter", "--target", pid, "--all", "--root", "--wd", ...argv, "/run/lab/confine"];
  }

  protected async applyPartitions(): Promise<void> {
    if (!this.launcher) return;
    const chains = `
      chain arriving { type filter hook prerouting priority -500; ${this.drops("iifname eth0", "saddr")} }
      chain leaving { type filter hook postrouting priority 500; ${this.drops("oifname eth0", "daddr")} }\n`;
    await this.replaceTable(this.netns, "inet lab_partition", chains);
  }

  private control(action: string, ...args: string[]): Promise<string> {
    return run(["bash", script("host.sh"), action, this.labDir, this.name, ...args]);
  }
}
