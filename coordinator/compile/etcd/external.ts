import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { textOf } from "../../plan/schema/fields.ts";
import { kubernetesOf } from "../kubernetes/spec.ts";
import { fileStep } from "../steps.ts";
import { isControlPlane, type Target } from "../target.ts";
import { etcdAccess, etcdUrl, runsEtcdApart } from "./placement.ts";

const FILES = {
  ca: "/etc/kkctl/external-etcd/ca.crt",
  clientCert: "/etc/kkctl/external-etcd/client.crt",
  clientKey: "/etc/kkctl/external-etcd/client.key",
} as const;

export function externalEtcdSteps({ plan, node }: Target): Step[] {
  const { external } = kubernetesOf(plan).etcd;
  if (!external || !isControlPlane(node)) return [];
  return (["ca", "clientCert", "clientKey"] as const).flatMap((field) => {
    const value = external[field];
    const options = { sensitive: field === "clientKey", source: plan.locate("kubernetes", "etcd", "external", field) };
    return value === undefined ? [] : fileStep(FILES[field], textOf(value), options);
  });
}

/** kubeadm's `etcd.external`, for an etcd that is not stacked. */
export function etcdElsewhere(target: Target): object {
  const { plan } = target;
  const { external } = kubernetesOf(plan).etcd;
  if (external) {
    return {
      endpoints: external.endpoints.map(({ origin }) => origin),
      caFile: external.ca && FILES.ca,
      certFile: external.clientCert && FILES.clientCert,
      keyFile: external.clientKey && FILES.clientKey,
    };
  }
  const members = plan.spec.nodes.filter((node) => runsEtcdApart(plan, node));
  const { caFile, certFile, keyFile } = etcdAccess(
    { ...target, node: { ...target.node, roles: ["control-plane"] } },
    target.node,
  );
  return { endpoints: members.map((member) => etcdUrl(target, member, "client")).sort(), caFile, certFile, keyFile };
}
