import { atLeast } from "../../../shared/values/version.ts";
import type { Plan } from "../../plan/plan.ts";
import { kubernetesOf } from "../kubernetes/spec.ts";

export function usesV1beta4(plan: Plan): boolean {
  return atLeast(kubernetesOf(plan).version, 1, 31);
}

export function kubeadmHeader(plan: Plan, kind: string): { apiVersion: string; kind: string } {
  return { apiVersion: `kubeadm.k8s.io/${usesV1beta4(plan) ? "v1beta4" : "v1beta3"}`, kind };
}
