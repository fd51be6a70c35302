import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, openSync } from "node:fs";
import { basename, join } from "node:path";
import { execa } from "execa";
import { type Arch, kernelOf, virtualLayers } from "./cache/virtual.ts";
import { eventually } from "./eventually.ts";
import { Host, isBooted, type VirtualOptions } from "./host.ts";
import { installTools } from "./machine.ts";
import { put, run, script } from "./shell.ts";
import { OPERATOR_ADDRESS } from "./versions.ts";

/** Tests' commands come from this address, which no partition cuts off. */
const CONSOLE_ADDRESS = "10.99.0.254";
const BOOT_TIMEOUT = 15 * 60_000;

const MACHINES: Record<Arch, { qemu: string; package: string; options: string; console: string }> = {
  // Nehalem is x86-64-v2. Later processors have AVX, which is slow to emulate.
  amd64: {
    qemu: "qemu-system-x86_64",
    package: "qemu-system-x86",
    options: "-machine q35,sata=off,smbus=off -cpu Nehalem",
    console: "ttyS0",
  },
  arm64: {
    qemu: "qemu-system-aarch64",
    package: "qemu-system-arm",
    options: "-machine virt -cpu cortex-a72",
    console: "ttyAMA0",
  },
};

// Emulation can make the kernel panic early in its boot, and `panic=1` then starts it again.
const KERNEL_ARGUMENTS = `ro quiet panic=1 no_timer_check net.ifnames=0 mitigations=off
  systemd.default_timeout_start_sec=600 systemd.default_device_timeout_sec=600
  systemd.wants=systemd-networkd.service systemd.wants=ssh.service`.split(/\s+/);

/** A host with a kernel of its own, under QEMU's software emulation. `powerOff` loses what it had not synced. */
export class VirtualHost extends Host {
  private readonly settings: VirtualOptions = typeof this.options.virtual === "object" ? this.options.virtual : {};
  private readonly arch = this.settings.arch ?? "amd64";
  private readonly netns = `/run/netns/${basename(this.labDir)}`;
  private readonly tap = `v${this.octet}`;
  private readonly disk = join(this.dir, "disk");
  private qemu: ChildProcess | undefined;

  async powerOn(): Promise<void> {
    if (this.isRunning()) return;
    const machine = MACHINES[this.arch];
    await installTools({ [machine.qemu]: machine.package, mke2fs: "e2fsprogs", sfdisk: "fdisk" });
    if (!existsSync(this.disk)) await this.makeDisk();
    await this.powerOff(); // a host that shut itself down leaves its link behind
    await this.ip(`tuntap add ${this.tap} mode tap
      link set ${this.tap} master br0 up
      addr replace ${CONSOLE_ADDRESS}/24 dev br0`);
    const log = openSync(join(this.dir, "console.log"), "a");
    const argv = [`--net=${this.netns}`, machine.qemu, ...(await this.qemuOptions())];
    this.qemu = spawn("nsenter", argv, { stdio: ["ignore", log, log], detached: true });
    this.qemu.unref();
    await this.waitForBoot();
  }

  async powerOff(): Promise<void> {
    if (this.qemu && this.isRunning()) {
      this.qemu.ref();
      this.qemu.kill("SIGKILL");
      await once(this.qemu, "exit");
    }
    await this.hangUp();
    if (this.qemu) await this.ip(`link del ${this.tap}`);
    this.qemu = undefined;
  }

  /** Shuts down cleanly, and waits for the next boot. */
  async reboot(): Promise<void> {
    const bootId = (): Promise<string> => this.output(["cat", "/proc/sys/kernel/random/boot_id"], { timeout: 60_000 });
    const before = await bootId();
    await this.exec(["systemctl", "reboot"], { check: false });
    const isAnotherBoot = async (): Promise<boolean> => {
      await this.hangUp();
      return (await bootId()) !== before;
    };
    await eventually(isAnotherBoot, { timeout: BOOT_TIMEOUT, interval: 3000 });
    await this.waitForBoot();
  }

  protected enter(argv: string[]): string[] {
    if (!this.isRunning()) throw new Error(`${this.name} is not running`);
    return ["nsenter", `--net=${this.netns}`, "bash", script("ssh-run.sh"), join(this.dir, "ssh_config"), ...argv];
  }

  protected async applyPartitions(): Promise<void> {
    const exempt = (field: string): string => `ether type arp accept; ip ${field} ${CONSOLE_ADDRESS} accept;`;
    const chains = `
      chain arriving { type filter hook postrouting priority 0; ${exempt("saddr")} ${this.drops(`oifname ${this.tap}`, "saddr")} }
      chain leaving { type filter hook prerouting priority 0; ${exempt("daddr")} ${this.drops(`iifname ${this.tap}`, "daddr")} }\n`;
    await this.replaceTable(this.netns, `bridge lab_partition_${this.octet}`, chains);
  }

  private isRunning(): boolean {
    return this.qemu?.exitCode === null && this.qemu.signalCode === null;
  }

  private async waitForBoot(): Promise<void> {
    let state = "";
    const hasBooted = async (): Promise<boolean> => {
      if (!this.isRunning()) return true;
      state = await this.bootState(BOOT_TIMEOUT);
      return isBooted(state);
    };
    await eventually(hasBooted, { timeout: BOOT_TIMEOUT, interval: 1000 }).catch(() => undefined);
    await this.requireBooted(state);
  }

  /** Ends the SSH connection that commands share, which would otherwise wait for a host that is gone. */
  private async hangUp(): Promise<void> {
    await execa("ssh", ["-F", join(this.dir, "ssh_config"), "-O", "exit", "host"], { reject: false });
  }

  private async ip(commands: string): Promise<void> {
    await run(["nsenter", `--net=${this.netns}`, "ip", "-batch", "-"], { input: `${commands}\n` });
  }

  private async makeDisk(): Promise<void> {
    const addresses = `Address=${this.address}/24\nAddress=${this.address6}/64\nGateway=${OPERATOR_ADDRESS}`;
    await put(
      join(this.dir, "upper/etc/systemd/network/10-lab.network"),
      `[Match]\nName=eth0\n[Network]\n${addresses}\n`,
    );
    await put(join(this.dir, "upper/etc/fstab"), "/dev/vda1 / ext4 errors=remount-ro 0 1\n");
    await put(
      join(this.dir, "ssh_config"),
      `HostName ${this.address}
      Port ${this.sshPort}
      BindAddress ${CONSOLE_ADDRESS}
      User root
      IdentityFile ${join(this.labDir, "ssh-key")}
      IdentitiesOnly yes
      BatchMode yes
      StrictHostKeyChecking accept-new
      UserKnownHostsFile ${join(this.dir, "known_hosts")}
      ControlMaster auto
      ControlPath ${join(this.dir, "ssh")}
      ControlPersist yes
      ConnectTimeout 30
      LogLevel error\n`,
    );
    const layers = await virtualLayers(this.arch, this.options.variant ?? "bare", this.options.packages);
    await run(["unshare", "--mount", "bash", script("make-disk.sh"), this.dir, layers.join(":")]);
  }

  private async qemuOptions(): Promise<string[]> {
    const { options, console } = MACHINES[this.arch];
    const { kernel, initrd } = await kernelOf(this.arch);
    const append = [`console=${console}`, ...KERNEL_ARGUMENTS, ...(this.settings.kernelArguments ?? [])];
    const mac = `02:99:00:00:00:${this.octet.toString(16).padStart(2, "0")}`;
    return [
      ...`${options} -accel tcg -smp 2 -m 3072 -nodefaults -display none -serial stdio`.split(" "),
      ...["-kernel", kernel, "-initrd", initrd, "-append", append.join(" ")],
      // What has left the guest outlives QEMU in this machine's page cache, so syncing it would prove nothing more.
      ...["-drive", `file=${this.disk},format=raw,if=virtio,cache=unsafe`, "-device", "virtio-rng-pci"],
      ...["-netdev", `tap,id=lab,ifname=${this.tap},script=no,downscript=no`],
      ...["-device", `virtio-net-pci,netdev=lab,romfile=,mac=${mac}`],
    ];
  }
}
