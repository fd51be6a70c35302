import type { Command } from "commander";
import { example, type OutputOptions, outputOption } from "../output/format.ts";
import { report } from "../output/problems.ts";
import { counted } from "../output/words.ts";
import { STARTER_PLAN } from "../plan/starter.ts";

export function registerInit(program: Command): void {
  program
    .command("init")
    .description("Print a commented starter plan")
    .addHelpText("after", example("kkctl init > plan.yaml"))
    .action(() => void process.stdout.write(STARTER_PLAN));
}

export function registerValidate(program: Command): void {
  program
    .command("validate")
    .description("Check a plan, with no network and no coordinator")
    .argument("<plan>", "a plan, or - for standard input")
    .option("--inputs", "also read the files and variables that the plan names")
    .addOption(outputOption())
    .addHelpText("after", example("kkctl validate plan.yaml"))
    .action(validate);
}

async function validate(path: string, options: OutputOptions & { readonly inputs?: boolean }): Promise<void> {
  const [{ readPlan }, { formatVersion }] = await Promise.all([
    import("../plan/index.ts"),
    import("../../shared/values/version.ts"),
  ]);
  const { name, spec } = (await readPlan(path, options.inputs ? {} : { needs: [] })).plan;
  const kubernetes = spec.kubernetes ? formatVersion(spec.kubernetes.version) : null;
  const purpose = kubernetes ? `Kubernetes ${kubernetes}` : "hosts only";
  report(options, {
    text: `The plan ${name} is valid: ${counted(spec.nodes.length, "node")}, ${purpose}.\n`,
    json: { plan: name, nodes: spec.nodes.length, kubernetes },
  });
}
