import { plannedAddons } from "../../../compile/addons/planned.ts";
import type { Plan } from "../../../compile/core/plan.ts";
import type { ResolvedImages } from "../../../compile/core/target.ts";
import { planArtifacts } from "../../../compile/preview/fresh-host.ts";
import { withSpec } from "../../../plan/edit.ts";
import { entryFor, registryEntries } from "../../../plan/model/registries.ts";
import { messageOf } from "../../../shared/errors.ts";
import type { ImageRef } from "../../../shared/registry/reference.ts";
import { archOf } from "../../../shared/values/arch.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { listKubeadmImages } from "../../downloads/kubeadm-images.ts";
import { dockerLogin } from "../../images/docker-config.ts";
import { type LocalAddons, resolveAddonsHere } from "../../local-addons.ts";
import type { Gathering } from "./contents.ts";

/** Runs kubeadm and renders the add-ons to learn a plan's images. It also gives the charts that it fetched. */
export async function resolveImages(gathering: Gathering): Promise<ResolvedImages & Partial<LocalAddons>> {
  const { loaded, session, contents, downloads } = gathering;
  const addons = async (): Promise<LocalAddons | undefined> => {
    if (plannedAddons(loaded.plan).length === 0) return undefined;
    return resolveAddonsHere({ ...loaded, plan: await withDockerLogins(await downloads.plan()) }, session);
  };
  const [kubeadmImages, local] = await Promise.all([askKubeadm(gathering), contents.attempt(addons)]);
  contents.problems.push(...(local?.warnings ?? []));
  return { kubeadmImages, ...local };
}

/** Adds Docker's saved login for each chart registry that has no login in the plan, as is done for images. */
async function withDockerLogins(plan: Plan): Promise<Plan> {
  const registries = { ...plan.spec.registries };
  for (const { chart } of plan.spec.addons) {
    if (!chart?.repository || !("registry" in chart.repository)) continue;
    const host = formatHostPort(chart.repository.registry);
    const entry = entryFor(registryEntries(plan.spec), chart.repository.registry);
    if (entry?.settings.username !== undefined || entry?.settings.identityToken !== undefined) continue;
    const settings = entry?.settings ?? { plainHTTP: false, skipVerify: false };
    registries[entry?.key ?? host] = { ...settings, ...(await dockerLogin(host)) };
  }
  return withSpec(plan, { ...plan.spec, registries });
}

/** Asks kubeadm for its images, since a Kubernetes release that is newer than kkctl may differ from kkctl's table. */
async function askKubeadm({ session, downloads }: Gathering): Promise<ImageRef[] | undefined> {
  const { plan, store, meter, signal } = session;
  const { kubernetes } = plan.spec;
  const kubeadm = planArtifacts(plan, archOf(process.arch) ?? "amd64").find(({ key }) => key.endsWith("/kubeadm"));
  if (!kubernetes || !kubeadm) return undefined;
  try {
    if (process.platform !== "linux") throw new Error("it runs only on Linux");
    const { digest, open } = await downloads.get(kubeadm);
    if (!(await store.has(digest))) await store.put(digest, open());
    return await listKubeadmImages(store.path(digest), kubernetes.version, signal);
  } catch (caught) {
    meter.note(`using the built-in image list, as kubeadm gave none: ${messageOf(caught).split("\n")[0]}`);
    return undefined;
  }
}
