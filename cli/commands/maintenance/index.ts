import type { Command } from "commander";
import { contextOption, example, outputOption, repeatable, verboseOption } from "../../options.ts";
import type { MaintenanceFlags } from "./maintenance.ts";

const work = (): Promise<typeof import("./maintenance.ts")> => import("./maintenance.ts");

export function registerDrain(program: Command): void {
  nodeCommand(program, "drain", "the nodes to take out of service")
    .description("Move the pods off nodes, and keep them out of service")
    .addHelpText("after", example("kkctl drain w3", "kkctl drain --limit rack=b"))
    .action(async (nodes: string[], flags: MaintenanceFlags) => (await work()).drain(nodes, flags));
}

export function registerUncordon(program: Command): void {
  nodeCommand(program, "uncordon", "the nodes to put back in service")
    .description("Put nodes back in service, once they are healthy")
    .option("--skip-unreachable", "go on without the nodes that are down")
    .addHelpText("after", example("kkctl uncordon w3"))
    .action(async (nodes: string[], flags: MaintenanceFlags) => (await work()).uncordon(nodes, flags));
}

export function registerPatch(program: Command): void {
  waveCommand(program, "patch")
    .description("Upgrade the hosts' packages in waves, but never Kubernetes' or the runtime's")
    .option("--security", "install only the updates that the distribution marks as for security")
    .option("--reboot", "drain and reboot each node that gets updates or needs a reboot")
    .addHelpText("after", example("kkctl patch --dry-run", "kkctl patch --security --reboot"))
    .action(async (nodes: string[], flags: MaintenanceFlags) => (await work()).patch(nodes, flags));
}

export function registerReboot(program: Command): void {
  waveCommand(program, "reboot")
    .description("Drain and reboot nodes in waves")
    .option("--if-needed", "leave out the nodes that need no reboot")
    .addHelpText("after", example("kkctl reboot w3", "kkctl reboot --if-needed"))
    .action(async (nodes: string[], flags: MaintenanceFlags) => (await work()).reboot(nodes, flags));
}

function waveCommand(program: Command, name: string): Command {
  return nodeCommand(program, name, "the default is all")
    .option("--dry-run", "show what would be done; exits 3 if anything would")
    .option("--timeout <duration>", "how long a node may take to come back from its reboot (default: 30m)")
    .option("--no-drain", "reboot nodes without moving their pods first")
    .option("--skip-unreachable", "go on without the nodes that are down")
    .option("-y, --yes", "do not ask first; kkctl asks only on a terminal");
}

function nodeCommand(program: Command, name: string, nodes: string): Command {
  return program
    .command(name)
    .argument("[node...]", nodes)
    .option("--limit <selector>", "these nodes: NAME, role=ROLE or LABEL=VALUE (repeatable)", repeatable)
    .option("--plan <name>", "which plan, if there are several")
    .addOption(verboseOption())
    .addOption(contextOption())
    .addOption(outputOption());
}
