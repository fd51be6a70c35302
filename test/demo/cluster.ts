import { downloadsFolder } from "../lab/cache/downloads.ts";
import { busyboxImage, kubernetesImages } from "../lab/cache/images.ts";
import { aptRepository } from "../lab/cache/packages.ts";
import { rootLayers } from "../lab/cache/rootfs.ts";
import { ask, operatorSide, startOwner } from "../lab/owner.ts";
import { VERSIONS } from "../lab/versions.ts";
import { KKCTL, show } from "./show.ts";

const PLAN = "examples/lab-cluster.yaml";
const KUBECTL = ["kubectl", "--kubeconfig=/etc/kubernetes/admin.conf"];

const WHAT_TO_TRY = `
The hosts are still up. Edit ${PLAN}, then try:
  npm run -s lab -- run node dist/kkctl.mjs diff ${PLAN}
  npm run -s lab -- run node dist/kkctl.mjs apply ${PLAN}
  npm run -s lab -- exec cp1 ${KUBECTL.join(" ")} get pods -A
  npm run -s lab -- off w2    # and \`up w2\`
  npm run -s lab -- down      # removes it all`;

export async function clusterDemo(keep: boolean): Promise<void> {
  // Built here, where their progress shows.
  await Promise.all([rootLayers("bare"), aptRepository()]);
  await Promise.all([kubernetesImages(VERSIONS.kubernetes), busyboxImage(), downloadsFolder()]);
  const absent = await ask("operator").then(
    () => new Error("a lab is up already. Remove it with `npm run lab -- down`."),
    (error: unknown) => error,
  );
  await startOwner(absent);
  try {
    await ask("serveCluster");
    for (const name of ["cp1", "w1", "w2"]) console.log(`booted ${name} at ${await ask("up", name, {})}`);
    const { entry, env } = await operatorSide();
    await show(`kkctl apply ${PLAN} --yes`, [...entry, ...KKCTL, "apply", PLAN, "--yes"], env);
    await show("kkctl status", [...entry, ...KKCTL, "status"], env);
    await show("kubectl get nodes", [...(await ask("hostEntry", "cp1", {})), ...KUBECTL, "get", "nodes"]);
  } finally {
    if (keep) console.log(WHAT_TO_TRY);
    else await ask("down");
  }
}
