# The infrastructure of cluster shop, from `drover export terraform`.
# Apply it only with `infrastructure: external` in the cluster's file.
# What is in ignore_changes is set by drover's rolls, or by OKE.

terraform {
  required_version = ">= 1.5"

  required_providers {
    oci = {
      source  = "oracle/oci"
      version = ">= 8.3"
    }
  }
}

provider "oci" {
  region = "eu-frankfurt-1"
}

locals {
  drover_compartment = "ocid1.compartment.oc1..aaaaaaaacompartment"
}

resource "oci_identity_policy" "services" {
  compartment_id = "ocid1.tenancy.oc1..aaaaaaaatenancy"
  description    = "Oracle's services may use the file's keys, reservations and tags"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "services"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  name = "drover-pinned000001-services"
  statements = [
    "Allow any-user to use compute-capacity-reservations in tenancy where ALL {request.principal.type = 'nodepool', request.principal.compartment.id = 'ocid1.compartment.oc1..aaaaaaaaother'}",
    "Allow any-user to use key-delegates in tenancy where ALL {request.principal.type = 'nodepool', request.principal.compartment.id = 'ocid1.compartment.oc1..aaaaaaaaother', target.key.id = 'ocid1.key.oc1..aaaa'}",
    "Allow any-user to use keys in tenancy where ALL {request.principal.type = 'cluster', request.principal.compartment.id = '${local.drover_compartment}', target.key.id = 'ocid1.key.oc1..bbbb'}",
    "Allow any-user to use tag-namespaces in tenancy where ALL {request.principal.type = 'cluster', request.principal.compartment.id = '${local.drover_compartment}'}",
    "Allow any-user to use tag-namespaces in tenancy where ALL {request.principal.type = 'nodepool', request.principal.compartment.id = '${local.drover_compartment}'}",
    "Allow service blockstorage, compute, compute_management to use key-family in tenancy where target.key.id = 'ocid1.key.oc1..aaaa'",
    "Allow service compute_management to manage compute-management-family in compartment id ${local.drover_compartment}",
    "Allow service compute_management to use tag-namespaces in tenancy",
    "Allow service oke, compute_management to use compute-capacity-reservations in tenancy",
  ]
}

resource "oci_identity_policy" "virtual" {
  compartment_id = "ocid1.tenancy.oc1..aaaaaaaatenancy"
  description    = "virtual nodes may give their pods addresses in your subnets"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "virtual"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  name = "drover-pinned000001-virtual"
  statements = [
    "define compartment ske_compartment as ocid1.compartment.oc1..aaaaaaaa2bou6r766wmrh5zt3vhu2rwdya7ahn4dfdtwzowb662cmtdc5fea",
    "define tenancy ske as ocid1.tenancy.oc1..aaaaaaaacrvwsphodcje6wfbc3xsixhzcan5zihki6bvc7xkwqds4tqhzbaq",
    "endorse any-user to associate compute-container-instances in compartment ske_compartment of tenancy ske with network-security-group in tenancy where ALL {request.principal.type='virtualnode',request.operation='CreateContainerInstance'}",
    "endorse any-user to associate compute-container-instances in compartment ske_compartment of tenancy ske with subnets in tenancy where ALL {request.principal.type='virtualnode',request.operation='CreateContainerInstance',request.principal.subnet=2.subnet.id}",
    "endorse any-user to associate compute-container-instances in compartment ske_compartment of tenancy ske with vnics in tenancy where ALL {request.principal.type='virtualnode',request.operation='CreateContainerInstance',request.principal.subnet=2.subnet.id}",
  ]
}

resource "oci_core_vcn" "main" {
  cidr_blocks    = ["10.0.0.0/16"]
  compartment_id = local.drover_compartment
  display_name   = "shop-main"
  dns_label      = "dpinned000001"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "main"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
}

resource "oci_core_internet_gateway" "main" {
  compartment_id = local.drover_compartment
  display_name   = "shop-internet"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "main"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  enabled = true
  vcn_id  = oci_core_vcn.main.id
}

resource "oci_core_nat_gateway" "main" {
  compartment_id = local.drover_compartment
  display_name   = "shop-nat"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "main"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  vcn_id = oci_core_vcn.main.id
}

resource "oci_core_service_gateway" "main" {
  compartment_id = local.drover_compartment
  display_name   = "shop-services"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "main"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  vcn_id = oci_core_vcn.main.id

  services {
    service_id = "ocid1.service.oc1..all"
  }
}

resource "oci_core_route_table" "public" {
  compartment_id = local.drover_compartment
  display_name   = "shop-public"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "public"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  vcn_id = oci_core_vcn.main.id

  route_rules {
    destination       = "0.0.0.0/0"
    destination_type  = "CIDR_BLOCK"
    network_entity_id = oci_core_internet_gateway.main.id
  }
}

resource "oci_core_route_table" "private" {
  compartment_id = local.drover_compartment
  display_name   = "shop-private"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "private"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  vcn_id = oci_core_vcn.main.id

  route_rules {
    destination       = "0.0.0.0/0"
    destination_type  = "CIDR_BLOCK"
    network_entity_id = oci_core_nat_gateway.main.id
  }

  route_rules {
    destination       = "all-fra-services-in-oracle-services-network"
    destination_type  = "SERVICE_CIDR_BLOCK"
    network_entity_id = oci_core_service_gateway.main.id
  }
}

resource "oci_core_security_list" "machines" {
  compartment_id = local.drover_compartment
  display_name   = "shop-machines"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "machines"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  vcn_id = oci_core_vcn.main.id

  lifecycle {
    ignore_changes = [ingress_security_rules, egress_security_rules]
  }
}

resource "oci_core_security_list" "balancers" {
  compartment_id = local.drover_compartment
  display_name   = "shop-balancers"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "balancers"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  vcn_id = oci_core_vcn.main.id

  lifecycle {
    ignore_changes = [ingress_security_rules, egress_security_rules]
  }
}

resource "oci_core_subnet" "api" {
  cidr_block     = "10.0.64.0/20"
  compartment_id = local.drover_compartment
  display_name   = "shop-api"
  dns_label      = "api"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "api"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  prohibit_public_ip_on_vnic = false
  route_table_id             = oci_core_route_table.public.id
  security_list_ids          = [oci_core_security_list.machines.id]
  vcn_id                     = oci_core_vcn.main.id
}

resource "oci_core_subnet" "workers" {
  cidr_block     = "10.0.0.0/18"
  compartment_id = local.drover_compartment
  display_name   = "shop-workers"
  dns_label      = "workers"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "workers"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  prohibit_public_ip_on_vnic = true
  route_table_id             = oci_core_route_table.private.id
  security_list_ids          = [oci_core_security_list.machines.id]
  vcn_id                     = oci_core_vcn.main.id
}

resource "oci_core_subnet" "pods" {
  cidr_block     = "10.0.128.0/17"
  compartment_id = local.drover_compartment
  display_name   = "shop-pods"
  dns_label      = "pods"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "pods"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  prohibit_public_ip_on_vnic = true
  route_table_id             = oci_core_route_table.private.id
  security_list_ids          = [oci_core_security_list.machines.id]
  vcn_id                     = oci_core_vcn.main.id
}

resource "oci_core_subnet" "public_workers" {
  cidr_block     = "10.0.96.0/19"
  compartment_id = local.drover_compartment
  display_name   = "shop-public-workers"
  dns_label      = "publicworkers"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "public-workers"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  prohibit_public_ip_on_vnic = false
  route_table_id             = oci_core_route_table.public.id
  security_list_ids          = [oci_core_security_list.machines.id]
  vcn_id                     = oci_core_vcn.main.id
}

resource "oci_core_subnet" "balancers" {
  cidr_block     = "10.0.80.0/20"
  compartment_id = local.drover_compartment
  display_name   = "shop-balancers"
  dns_label      = "balancers"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "balancers"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  prohibit_public_ip_on_vnic = false
  route_table_id             = oci_core_route_table.public.id
  security_list_ids          = [oci_core_security_list.balancers.id]
  vcn_id                     = oci_core_vcn.main.id
}

resource "oci_bastion_bastion" "main" {
  bastion_type                 = "STANDARD"
  client_cidr_block_allow_list = ["198.51.100.0/24"]
  compartment_id               = local.drover_compartment
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "main"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  name             = "droverpinned000001"
  target_subnet_id = oci_core_subnet.workers.id
}

resource "oci_core_network_security_group" "api" {
  compartment_id = local.drover_compartment
  display_name   = "shop-api"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "api"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  vcn_id = oci_core_vcn.main.id
}

resource "oci_core_network_security_group" "workers" {
  compartment_id = local.drover_compartment
  display_name   = "shop-workers"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "workers"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  vcn_id = oci_core_vcn.main.id
}

resource "oci_core_network_security_group" "pods" {
  compartment_id = local.drover_compartment
  display_name   = "shop-pods"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "pods"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  vcn_id = oci_core_vcn.main.id
}

resource "oci_containerengine_cluster" "shop" {
  compartment_id = local.drover_compartment
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "shop"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  kms_key_id         = "ocid1.key.oc1..bbbb"
  kubernetes_version = "v1.34.2"
  name               = "shop"
  type               = "ENHANCED_CLUSTER"
  vcn_id             = oci_core_vcn.main.id
  depends_on         = [oci_identity_policy.services, oci_identity_policy.virtual]

  cluster_pod_network_options {
    cni_type = "OCI_VCN_IP_NATIVE"
  }

  endpoint_config {
    is_public_ip_enabled = true
    nsg_ids              = [oci_core_network_security_group.api.id]
    subnet_id            = oci_core_subnet.api.id
  }

  options {
    service_lb_subnet_ids = [oci_core_subnet.balancers.id]

    kubernetes_network_config {
      services_cidr = "10.96.0.0/16"
    }
  }
}

resource "oci_identity_policy" "pods" {
  compartment_id = "ocid1.tenancy.oc1..aaaaaaaatenancy"
  description    = "the cluster may give addresses to pods in other compartments"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "pods"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  name = "drover-pinned000001-pods"
  statements = [
    "Allow any-user to manage instances in compartment id ${local.drover_compartment} where ALL {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
    "Allow any-user to manage instances in compartment id ocid1.compartment.oc1..aaaaaaaaother where ALL {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
    "Allow any-user to use network-security-groups in compartment id ${local.drover_compartment} where ALL {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
    "Allow any-user to use network-security-groups in compartment id ocid1.compartment.oc1..aaaaaaaaother where ALL {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
    "Allow any-user to use private-ips in compartment id ${local.drover_compartment} where ALL {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
    "Allow any-user to use private-ips in compartment id ocid1.compartment.oc1..aaaaaaaaother where ALL {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
  ]
}

resource "oci_identity_tag_namespace" "machines" {
  compartment_id = local.drover_compartment
  description    = "Machines of shop"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "machines"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  name = "drover-pinned000001"
}

resource "oci_identity_tag" "cluster" {
  description      = "The cluster that a machine may join"
  name             = "cluster"
  tag_namespace_id = oci_identity_tag_namespace.machines.id
}

resource "oci_identity_dynamic_group" "nodes" {
  compartment_id = "ocid1.tenancy.oc1..aaaaaaaatenancy"
  description    = "Machines of shop, by rule 55b09a7f"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "nodes"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  matching_rule = "ANY {ALL {instance.compartment.id = '${local.drover_compartment}', tag.drover-pinned000001.cluster.value = 'pinned000001'}, ALL {instance.compartment.id = '${local.drover_compartment}', tag.drover-pinned000001.cluster.value = 'pinned000001-autoscaler'}, ALL {instance.compartment.id = 'ocid1.compartment.oc1..aaaaaaaaother', tag.drover-pinned000001.cluster.value = 'pinned000001'}, ALL {instance.compartment.id = 'ocid1.compartment.oc1..aaaaaaaaother', tag.drover-pinned000001.cluster.value = 'pinned000001-autoscaler'}}"
  name          = "drover-pinned000001-nodes"
  depends_on = [
    oci_identity_policy.services,
    oci_identity_policy.virtual,
    oci_identity_policy.pods,
    oci_identity_tag.cluster,
  ]
}

resource "oci_identity_dynamic_group" "autoscaler" {
  compartment_id = "ocid1.tenancy.oc1..aaaaaaaatenancy"
  description    = "Machines of shop, by rule ea5661d5"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "autoscaler"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  matching_rule = "ANY {ALL {instance.compartment.id = '${local.drover_compartment}', tag.drover-pinned000001.cluster.value = 'pinned000001-autoscaler'}}"
  name          = "drover-pinned000001-autoscaler"
  depends_on = [
    oci_identity_policy.services,
    oci_identity_policy.virtual,
    oci_identity_policy.pods,
    oci_identity_tag.cluster,
  ]
}

resource "oci_identity_policy" "machines" {
  compartment_id = "ocid1.tenancy.oc1..aaaaaaaatenancy"
  description    = "nodes may join, and the autoscaler may resize pools"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "machines"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  name = "drover-pinned000001-machines"
  statements = [
    "Allow dynamic-group id ${oci_identity_dynamic_group.nodes.id} to {CLUSTER_JOIN} in compartment id ${local.drover_compartment} where target.cluster.id = '${oci_containerengine_cluster.shop.id}'",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to inspect compartments in compartment id ocid1.compartment.oc1..aaaaaaaaother",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to manage cluster-node-pools in compartment id ocid1.compartment.oc1..aaaaaaaaother",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to manage compute-management-family in compartment id ocid1.compartment.oc1..aaaaaaaaother",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to manage instance-family in compartment id ocid1.compartment.oc1..aaaaaaaaother",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to manage volume-family in compartment id ocid1.compartment.oc1..aaaaaaaaother",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to read virtual-network-family in compartment id ${local.drover_compartment}",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to use network-security-groups in compartment id ${local.drover_compartment}",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to use subnets in compartment id ${local.drover_compartment}",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to use tag-namespaces in compartment id ${local.drover_compartment}",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to use vnics in compartment id ${local.drover_compartment}",
    "Allow dynamic-group id ${oci_identity_dynamic_group.autoscaler.id} to use vnics in compartment id ocid1.compartment.oc1..aaaaaaaaother",
  ]
}

resource "oci_core_network_security_group_security_rule" "api_all_out" {
  description               = "drover: all out"
  destination               = "0.0.0.0/0"
  destination_type          = "CIDR_BLOCK"
  direction                 = "EGRESS"
  protocol                  = "all"
  network_security_group_id = oci_core_network_security_group.api.id
}

resource "oci_core_network_security_group_security_rule" "api_path_discovery_from_0_0_0_0_0" {
  description               = "drover: path discovery from 0.0.0.0/0"
  direction                 = "INGRESS"
  protocol                  = "1"
  source                    = "0.0.0.0/0"
  source_type               = "CIDR_BLOCK"
  network_security_group_id = oci_core_network_security_group.api.id

  icmp_options {
    code = 4
    type = 3
  }
}

resource "oci_core_network_security_group_security_rule" "api_tcp_6443_from_workers" {
  description               = "drover: tcp 6443 from workers"
  direction                 = "INGRESS"
  protocol                  = "6"
  source                    = oci_core_network_security_group.workers.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.api.id

  tcp_options {
    destination_port_range {
      max = 6443
      min = 6443
    }
  }
}

resource "oci_core_network_security_group_security_rule" "api_tcp_6443_from_pods" {
  description               = "drover: tcp 6443 from pods"
  direction                 = "INGRESS"
  protocol                  = "6"
  source                    = oci_core_network_security_group.pods.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.api.id

  tcp_options {
    destination_port_range {
      max = 6443
      min = 6443
    }
  }
}

resource "oci_core_network_security_group_security_rule" "api_tcp_6443_from_api" {
  description               = "drover: tcp 6443 from api"
  direction                 = "INGRESS"
  protocol                  = "6"
  source                    = oci_core_network_security_group.api.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.api.id

  tcp_options {
    destination_port_range {
      max = 6443
      min = 6443
    }
  }
}

resource "oci_core_network_security_group_security_rule" "api_tcp_6443_from_10_0_0_0_18" {
  description               = "drover: tcp 6443 from 10.0.0.0/18"
  direction                 = "INGRESS"
  protocol                  = "6"
  source                    = "10.0.0.0/18"
  source_type               = "CIDR_BLOCK"
  network_security_group_id = oci_core_network_security_group.api.id

  tcp_options {
    destination_port_range {
      max = 6443
      min = 6443
    }
  }
}

resource "oci_core_network_security_group_security_rule" "api_tcp_6443_from_203_0_113_0_24" {
  description               = "drover: tcp 6443 from 203.0.113.0/24"
  direction                 = "INGRESS"
  protocol                  = "6"
  source                    = "203.0.113.0/24"
  source_type               = "CIDR_BLOCK"
  network_security_group_id = oci_core_network_security_group.api.id

  tcp_options {
    destination_port_range {
      max = 6443
      min = 6443
    }
  }
}

resource "oci_core_network_security_group_security_rule" "api_tcp_12250_from_workers" {
  description               = "drover: tcp 12250 from workers"
  direction                 = "INGRESS"
  protocol                  = "6"
  source                    = oci_core_network_security_group.workers.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.api.id

  tcp_options {
    destination_port_range {
      max = 12250
      min = 12250
    }
  }
}

resource "oci_core_network_security_group_security_rule" "api_tcp_12250_from_pods" {
  description               = "drover: tcp 12250 from pods"
  direction                 = "INGRESS"
  protocol                  = "6"
  source                    = oci_core_network_security_group.pods.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.api.id

  tcp_options {
    destination_port_range {
      max = 12250
      min = 12250
    }
  }
}

resource "oci_core_network_security_group_security_rule" "pods_all_out" {
  description               = "drover: all out"
  destination               = "0.0.0.0/0"
  destination_type          = "CIDR_BLOCK"
  direction                 = "EGRESS"
  protocol                  = "all"
  network_security_group_id = oci_core_network_security_group.pods.id
}

resource "oci_core_network_security_group_security_rule" "pods_path_discovery_from_0_0_0_0_0" {
  description               = "drover: path discovery from 0.0.0.0/0"
  direction                 = "INGRESS"
  protocol                  = "1"
  source                    = "0.0.0.0/0"
  source_type               = "CIDR_BLOCK"
  network_security_group_id = oci_core_network_security_group.pods.id

  icmp_options {
    code = 4
    type = 3
  }
}

resource "oci_core_network_security_group_security_rule" "pods_all_from_workers" {
  description               = "drover: all from workers"
  direction                 = "INGRESS"
  protocol                  = "all"
  source                    = oci_core_network_security_group.workers.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.pods.id
}

resource "oci_core_network_security_group_security_rule" "pods_all_from_pods" {
  description               = "drover: all from pods"
  direction                 = "INGRESS"
  protocol                  = "all"
  source                    = oci_core_network_security_group.pods.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.pods.id
}

resource "oci_core_network_security_group_security_rule" "pods_all_from_api" {
  description               = "drover: all from api"
  direction                 = "INGRESS"
  protocol                  = "all"
  source                    = oci_core_network_security_group.api.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.pods.id
}

resource "oci_core_network_security_group_security_rule" "workers_all_out" {
  description               = "drover: all out"
  destination               = "0.0.0.0/0"
  destination_type          = "CIDR_BLOCK"
  direction                 = "EGRESS"
  protocol                  = "all"
  network_security_group_id = oci_core_network_security_group.workers.id
}

resource "oci_core_network_security_group_security_rule" "workers_path_discovery_from_0_0_0_0_0" {
  description               = "drover: path discovery from 0.0.0.0/0"
  direction                 = "INGRESS"
  protocol                  = "1"
  source                    = "0.0.0.0/0"
  source_type               = "CIDR_BLOCK"
  network_security_group_id = oci_core_network_security_group.workers.id

  icmp_options {
    code = 4
    type = 3
  }
}

resource "oci_core_network_security_group_security_rule" "workers_tcp_22_from_10_0_0_0_18" {
  description               = "drover: tcp 22 from 10.0.0.0/18"
  direction                 = "INGRESS"
  protocol                  = "6"
  source                    = "10.0.0.0/18"
  source_type               = "CIDR_BLOCK"
  network_security_group_id = oci_core_network_security_group.workers.id

  tcp_options {
    destination_port_range {
      max = 22
      min = 22
    }
  }
}

resource "oci_core_network_security_group_security_rule" "workers_all_from_workers" {
  description               = "drover: all from workers"
  direction                 = "INGRESS"
  protocol                  = "all"
  source                    = oci_core_network_security_group.workers.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.workers.id
}

resource "oci_core_network_security_group_security_rule" "workers_all_from_pods" {
  description               = "drover: all from pods"
  direction                 = "INGRESS"
  protocol                  = "all"
  source                    = oci_core_network_security_group.pods.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.workers.id
}

resource "oci_core_network_security_group_security_rule" "workers_all_from_api" {
  description               = "drover: all from api"
  direction                 = "INGRESS"
  protocol                  = "all"
  source                    = oci_core_network_security_group.api.id
  source_type               = "NETWORK_SECURITY_GROUP"
  network_security_group_id = oci_core_network_security_group.workers.id
}

resource "oci_containerengine_addon" "CertManager" {
  addon_name                       = "CertManager"
  version                          = "v1.17.1"
  cluster_id                       = oci_containerengine_cluster.shop.id
  remove_addon_resources_on_delete = true
}

resource "oci_containerengine_addon" "CoreDNS" {
  addon_name                       = "CoreDNS"
  cluster_id                       = oci_containerengine_cluster.shop.id
  override_existing                = true
  remove_addon_resources_on_delete = false

  configurations {
    key   = "minReplica"
    value = "2"
  }
}

# Pool cheap

resource "oci_containerengine_node_pool" "cheap" {
  cluster_id     = oci_containerengine_cluster.shop.id
  compartment_id = local.drover_compartment
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "cheap"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  kubernetes_version = "v1.34.2"
  name               = "shop-cheap"
  node_metadata = {
    drover-revision = "unborn"
    user_data       = "H4sIAAAAAAAA/wTAQQrCMBAF0H1O8UWwy6JbwbukzZcEqhNmfm28fd/1Mi/tO0dNXKthUm0B8dO3LOLIAY5uLhYsfJsTTYF120N0cLQQyxPF7UfH3hH5HzhqFmQoNuF1eySOJtzTGQAA//+EBQptbQAAAA=="
  }
  node_shape = "VM.Standard.E5.Flex"
  depends_on = [
    oci_identity_policy.services,
    oci_identity_policy.virtual,
    oci_identity_policy.pods,
    oci_identity_tag.cluster,
    oci_identity_policy.machines,
  ]

  initial_node_labels {
    key   = "drover/pool"
    value = "cheap"
  }

  initial_node_labels {
    key   = "oke.oraclecloud.com/cluster_autoscaler"
    value = "allowed"
  }

  initial_node_labels {
    key   = "tier"
    value = "web"
  }

  node_config_details {
    defined_tags = {
      "drover-pinned000001.cluster" = "pinned000001-autoscaler"
    }
    freeform_tags = {
      drover-cluster  = "shop/pinned000001"
      drover-resource = "cheap"
      note            = "$${not} %%{code}"
      team            = "payments"
    }
    is_pv_encryption_in_transit_enabled = false
    nsg_ids                             = [oci_core_network_security_group.workers.id]
    size                                = 0

    node_pool_pod_network_option_details {
      cni_type          = "OCI_VCN_IP_NATIVE"
      max_pods_per_node = 31
      pod_nsg_ids       = [oci_core_network_security_group.pods.id]
      pod_subnet_ids    = [oci_core_subnet.pods.id]
    }

    placement_configs {
      availability_domain = "Uocm:EU-FRANKFURT-1-AD-1"
      subnet_id           = oci_core_subnet.public_workers.id

      preemptible_node_config {
        preemption_action {
          is_preserve_boot_volume = true
          type                    = "TERMINATE"
        }
      }
    }

    placement_configs {
      availability_domain = "Uocm:EU-FRANKFURT-1-AD-2"
      subnet_id           = oci_core_subnet.public_workers.id

      preemptible_node_config {
        preemption_action {
          is_preserve_boot_volume = true
          type                    = "TERMINATE"
        }
      }
    }

    placement_configs {
      availability_domain = "Uocm:EU-FRANKFURT-1-AD-3"
      subnet_id           = oci_core_subnet.public_workers.id

      preemptible_node_config {
        preemption_action {
          is_preserve_boot_volume = true
          type                    = "TERMINATE"
        }
      }
    }
  }

  node_eviction_node_pool_settings {
    eviction_grace_duration              = "PT60M"
    is_force_delete_after_grace_duration = false
  }

  node_shape_config {
    memory_in_gbs = 6
    ocpus         = 1
  }

  node_source_details {
    boot_volume_size_in_gbs = 60
    image_id                = "ocid1.image.oc1.eu-frankfurt-1.aaaaaaaaddb04af42b1c9bd501824e9201255f3d4a5b704a9789a703616a"
    source_type             = "IMAGE"
  }

  lifecycle {
    ignore_changes = [
      initial_node_labels,
      kubernetes_version,
      node_config_details,
      node_metadata,
      node_shape,
      node_shape_config,
      node_source_details,
      ssh_public_key,
      freeform_tags["drover-grown"],
    ]
  }
}

# Pool loose. With no group to hold them, its machines stay drover's.

resource "oci_core_instance_configuration" "loose_unborn" {
  compartment_id = local.drover_compartment
  display_name   = "shop-loose-unborn"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "loose"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  source = "NONE"
  depends_on = [
    oci_identity_policy.services,
    oci_identity_policy.virtual,
    oci_identity_policy.pods,
    oci_identity_tag.cluster,
    oci_identity_policy.machines,
  ]

  instance_details {
    instance_type = "compute"

    launch_details {
      compartment_id = local.drover_compartment
      defined_tags = {
        "drover-pinned000001.cluster" = "pinned000001"
      }
      display_name = "shop-loose"
      freeform_tags = {
        drover-cluster  = "shop/pinned000001"
        drover-resource = "loose"
        note            = "$${not} %%{code}"
        team            = "payments"
      }
      metadata = {
        apiserver_host            = ""
        cluster_ca_cert           = ""
        drover-revision           = "unborn"
        oke-initial-node-labels   = "drover/pool=loose,tier=web"
        oke-k8version             = "v1.34.2"
        oke-max-pods              = "31"
        oke-native-pod-networking = "true"
        oke-tenancy-id            = "ocid1.tenancy.oc1..aaaaaaaatenancy"
        pod-nsgids                = oci_core_network_security_group.pods.id
        pod-subnets               = oci_core_subnet.pods.id
        user_data                 = "H4sIAAAAAAAA/wTAQQrCMBAF0H1O8UWwy6JbwbukzZcEqhNmfm28fd/1Mi/tO0dNXKthUm0B8dO3LOLIAY5uLhYsfJsTTYF120N0cLQQyxPF7UfH3hH5HzhqFmQoNuF1eySOJtzTGQAA//+EBQptbQAAAA=="
      }
      shape = "VM.Standard.E5.Flex"

      agent_config {
        is_management_disabled = false
        is_monitoring_disabled = false
      }

      create_vnic_details {
        assign_private_dns_record = false
        assign_public_ip          = false
        nsg_ids                   = [oci_core_network_security_group.workers.id]
        subnet_id                 = oci_core_subnet.workers.id
      }

      instance_options {
        are_legacy_imds_endpoints_disabled = true
      }

      launch_options {
        boot_volume_type = "ISCSI"
      }

      preemptible_instance_config {
        preemption_action {
          preserve_boot_volume = false
          type                 = "TERMINATE"
        }
      }

      shape_config {
        memory_in_gbs = 8
        ocpus         = 2
      }

      source_details {
        boot_volume_size_in_gbs = 50
        image_id                = "ocid1.image.oc1.eu-frankfurt-1.aaaaaaaaddb04af42b1c9bd501824e9201255f3d4a5b704a9789a703616a"
        source_type             = "image"
      }
    }
  }

  lifecycle {
    ignore_changes = [instance_details, source]
  }
}

# Pool managed

resource "oci_containerengine_node_pool" "managed" {
  cluster_id     = oci_containerengine_cluster.shop.id
  compartment_id = "ocid1.compartment.oc1..aaaaaaaaother"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "managed"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  kubernetes_version = "v1.34.2"
  name               = "shop-managed"
  node_metadata = {
    color                    = "blue"
    drover-revision          = "unborn"
    kubedns_svc_ip           = "10.96.5.5"
    oke-kubeproxy-proxy-mode = "ipvs"
    user_data                = "H4sIAAAAAAAA/wTAQQrCMBAF0H1O8UWwy6JbwbukzZcEqhNmfm28fd/1Mi/tO0dNXKthUm0B8dO3LOLIAY5uLhYsfJsTTYF120N0cLQQyxPF7UfH3hH5HzhqFmQoNuF1eySOJtzTGQAA//+EBQptbQAAAA=="
  }
  node_shape     = "VM.Standard.E4.Flex"
  ssh_public_key = "ssh-ed25519 AAAA operator"
  depends_on = [
    oci_identity_policy.services,
    oci_identity_policy.virtual,
    oci_identity_policy.pods,
    oci_identity_tag.cluster,
    oci_identity_policy.machines,
  ]

  initial_node_labels {
    key   = "drover/pool"
    value = "managed"
  }

  initial_node_labels {
    key   = "tier"
    value = "web"
  }

  node_config_details {
    freeform_tags = {
      drover-cluster  = "shop/pinned000001"
      drover-resource = "managed"
      note            = "$${not} %%{code}"
      team            = "payments"
    }
    is_pv_encryption_in_transit_enabled = true
    kms_key_id                          = "ocid1.key.oc1..aaaa"
    nsg_ids                             = [oci_core_network_security_group.workers.id]
    size                                = 0

    node_pool_pod_network_option_details {
      cni_type          = "OCI_VCN_IP_NATIVE"
      max_pods_per_node = 62
      pod_nsg_ids       = [oci_core_network_security_group.pods.id]
      pod_subnet_ids    = [oci_core_subnet.pods.id]
    }

    placement_configs {
      availability_domain     = "Uocm:EU-FRANKFURT-1-AD-2"
      capacity_reservation_id = "ocid1.capacityreservation.oc1..aaaa"
      fault_domains           = ["FAULT-DOMAIN-3"]
      subnet_id               = oci_core_subnet.workers.id
    }
  }

  node_eviction_node_pool_settings {
    eviction_grace_duration              = "PT60M"
    is_force_delete_after_grace_duration = false
  }

  node_shape_config {
    memory_in_gbs = 48
    ocpus         = 4
  }

  node_source_details {
    boot_volume_size_in_gbs = 120
    image_id                = "ocid1.image.oc1.eu-frankfurt-1.aaaaaaaaddb04af42b1c9bd501824e9201255f3d4a5b704a9789a703616a"
    source_type             = "IMAGE"
  }

  lifecycle {
    ignore_changes = [
      initial_node_labels,
      kubernetes_version,
      node_config_details,
      node_metadata,
      node_shape,
      node_shape_config,
      node_source_details,
      ssh_public_key,
      freeform_tags["drover-grown"],
    ]
  }
}

# Pool pooled

resource "oci_core_instance_configuration" "pooled_unborn" {
  compartment_id = "ocid1.compartment.oc1..aaaaaaaaother"
  display_name   = "shop-pooled-unborn"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "pooled"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  source = "NONE"
  depends_on = [
    oci_identity_policy.services,
    oci_identity_policy.virtual,
    oci_identity_policy.pods,
    oci_identity_tag.cluster,
    oci_identity_policy.machines,
  ]

  instance_details {
    instance_type = "compute"

    block_volumes {
      attach_details {
        is_pv_encryption_in_transit_enabled = true
        type                                = "paravirtualized"
      }

      create_details {
        compartment_id = "ocid1.compartment.oc1..aaaaaaaaother"
        freeform_tags = {
          drover-cluster  = "shop/pinned000001"
          drover-resource = "pooled"
          note            = "$${not} %%{code}"
          team            = "payments"
        }
        kms_key_id  = "ocid1.key.oc1..aaaa"
        size_in_gbs = 200
        vpus_per_gb = 30
      }
    }

    block_volumes {
      attach_details {
        is_pv_encryption_in_transit_enabled = true
        type                                = "paravirtualized"
      }

      create_details {
        compartment_id = "ocid1.compartment.oc1..aaaaaaaaother"
        freeform_tags = {
          drover-cluster  = "shop/pinned000001"
          drover-resource = "pooled"
          note            = "$${not} %%{code}"
          team            = "payments"
        }
        kms_key_id  = "ocid1.key.oc1..aaaa"
        size_in_gbs = 200
        vpus_per_gb = 30
      }
    }

    launch_details {
      capacity_reservation_id = "ocid1.capacityreservation.oc1..aaaa"
      compartment_id          = "ocid1.compartment.oc1..aaaaaaaaother"
      defined_tags = {
        "drover-pinned000001.cluster" = "pinned000001"
      }
      display_name = "shop-pooled"
      freeform_tags = {
        drover-cluster  = "shop/pinned000001"
        drover-resource = "pooled"
        note            = "$${not} %%{code}"
        team            = "payments"
      }
      is_pv_encryption_in_transit_enabled = true
      metadata = {
        apiserver_host            = ""
        cluster_ca_cert           = ""
        color                     = "blue"
        drover-revision           = "unborn"
        kubedns_svc_ip            = "10.96.5.5"
        oke-initial-node-labels   = "drover/pool=pooled,tier=web"
        oke-k8version             = "v1.34.2"
        oke-kubeproxy-proxy-mode  = "ipvs"
        oke-max-pods              = "62"
        oke-native-pod-networking = "true"
        oke-tenancy-id            = "ocid1.tenancy.oc1..aaaaaaaatenancy"
        pod-nsgids                = oci_core_network_security_group.pods.id
        pod-subnets               = oci_core_subnet.pods.id
        ssh_authorized_keys       = "ssh-ed25519 AAAA operator"
        user_data                 = "H4sIAAAAAAAA/wTAQQrCMBAF0H1O8UWwy6JbwbukzZcEqhNmfm28fd/1Mi/tO0dNXKthUm0B8dO3LOLIAY5uLhYsfJsTTYF120N0cLQQyxPF7UfH3hH5HzhqFmQoNuF1eySOJtzTGQAA//+EBQptbQAAAA=="
      }
      shape = "VM.Standard.E4.Flex"

      agent_config {
        is_management_disabled = true
        is_monitoring_disabled = false

        plugins_config {
          desired_state = "ENABLED"
          name          = "Bastion"
        }
      }

      create_vnic_details {
        assign_private_dns_record = true
        assign_public_ip          = true
        nsg_ids                   = [oci_core_network_security_group.workers.id]
        subnet_id                 = oci_core_subnet.public_workers.id
      }

      instance_options {
        are_legacy_imds_endpoints_disabled = true
      }

      launch_options {
        boot_volume_type = "PARAVIRTUALIZED"
      }

      platform_config {
        is_measured_boot_enabled           = true
        is_memory_encryption_enabled       = false
        is_secure_boot_enabled             = true
        is_trusted_platform_module_enabled = true
        type                               = "AMD_VM"
      }

      shape_config {
        memory_in_gbs = 48
        ocpus         = 4
      }

      source_details {
        boot_volume_size_in_gbs = 70
        boot_volume_vpus_per_gb = 20
        image_id                = "ocid1.image.oc1.eu-frankfurt-1.aaaaaaaaddb04af42b1c9bd501824e9201255f3d4a5b704a9789a703616a"
        kms_key_id              = "ocid1.key.oc1..aaaa"
        source_type             = "image"
      }
    }
  }

  lifecycle {
    ignore_changes = [instance_details, source]
  }
}

resource "oci_core_instance_pool" "pooled" {
  compartment_id = "ocid1.compartment.oc1..aaaaaaaaother"
  display_name   = "shop-pooled"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "pooled"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  instance_configuration_id = oci_core_instance_configuration.pooled_unborn.id
  size                      = 0
  depends_on = [
    oci_identity_policy.services,
    oci_identity_policy.virtual,
    oci_identity_policy.pods,
    oci_identity_tag.cluster,
    oci_identity_policy.machines,
  ]

  placement_configurations {
    availability_domain = "Uocm:EU-FRANKFURT-1-AD-2"
    fault_domains       = ["FAULT-DOMAIN-3"]

    primary_vnic_subnets {
      subnet_id = oci_core_subnet.public_workers.id
    }
  }

  lifecycle {
    ignore_changes = [instance_configuration_id, size, freeform_tags["drover-grown"]]
  }
}

# Pool rdma

resource "oci_core_instance_configuration" "rdma_unborn" {
  compartment_id = local.drover_compartment
  display_name   = "shop-rdma-unborn"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "rdma"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  source = "NONE"
  depends_on = [
    oci_identity_policy.services,
    oci_identity_policy.virtual,
    oci_identity_policy.pods,
    oci_identity_tag.cluster,
    oci_identity_policy.machines,
  ]

  instance_details {
    instance_type = "compute"

    block_volumes {
      attach_details {
        type = "iscsi"
      }

      create_details {
        availability_domain = "Uocm:EU-FRANKFURT-1-AD-1"
        compartment_id      = local.drover_compartment
        freeform_tags = {
          drover-cluster  = "shop/pinned000001"
          drover-resource = "rdma"
          note            = "$${not} %%{code}"
          team            = "payments"
        }
        size_in_gbs = 50
      }
    }

    launch_details {
      compartment_id = local.drover_compartment
      defined_tags = {
        "drover-pinned000001.cluster" = "pinned000001"
      }
      display_name = "shop-rdma"
      freeform_tags = {
        drover-cluster  = "shop/pinned000001"
        drover-resource = "rdma"
        note            = "$${not} %%{code}"
        team            = "payments"
      }
      metadata = {
        apiserver_host            = ""
        cluster_ca_cert           = ""
        drover-revision           = "unborn"
        oke-initial-node-labels   = "drover/pool=rdma,tier=web"
        oke-k8version             = "v1.34.2"
        oke-max-pods              = "31"
        oke-native-pod-networking = "true"
        oke-tenancy-id            = "ocid1.tenancy.oc1..aaaaaaaatenancy"
        pod-nsgids                = oci_core_network_security_group.pods.id
        pod-subnets               = oci_core_subnet.pods.id
        user_data                 = "H4sIAAAAAAAA/wTAQQrCMBAF0H1O8UWwy6JbwbukzZcEqhNmfm28fd/1Mi/tO0dNXKthUm0B8dO3LOLIAY5uLhYsfJsTTYF120N0cLQQyxPF7UfH3hH5HzhqFmQoNuF1eySOJtzTGQAA//+EBQptbQAAAA=="
      }
      shape = "BM.Optimized3.36"

      agent_config {
        is_management_disabled = false
        is_monitoring_disabled = false
      }

      create_vnic_details {
        assign_private_dns_record = false
        assign_public_ip          = false
        nsg_ids                   = [oci_core_network_security_group.workers.id]
        subnet_id                 = oci_core_subnet.workers.id
      }

      instance_options {
        are_legacy_imds_endpoints_disabled = true
      }

      platform_config {
        is_input_output_memory_management_unit_enabled = true
        is_symmetric_multi_threading_enabled           = false
        numa_nodes_per_socket                          = "NPS2"
        type                                           = "INTEL_ICELAKE_BM"
      }

      source_details {
        boot_volume_size_in_gbs = 50
        image_id                = "ocid1.image.oc1.eu-frankfurt-1.aaaaaaaaddb04af42b1c9bd501824e9201255f3d4a5b704a9789a703616a"
        source_type             = "image"
      }
    }
  }

  lifecycle {
    ignore_changes = [instance_details, source]
  }
}

resource "oci_core_cluster_network" "rdma" {
  compartment_id = local.drover_compartment
  display_name   = "shop-rdma"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "rdma"
    note            = "$${not} %%{code}"
    team            = "payments"
  }
  depends_on = [
    oci_identity_policy.services,
    oci_identity_policy.virtual,
    oci_identity_policy.pods,
    oci_identity_tag.cluster,
    oci_identity_policy.machines,
  ]

  instance_pools {
    display_name = "shop-rdma"
    freeform_tags = {
      drover-cluster  = "shop/pinned000001"
      drover-resource = "rdma"
      note            = "$${not} %%{code}"
      team            = "payments"
    }
    instance_configuration_id = oci_core_instance_configuration.rdma_unborn.id
    size                      = 0
  }

  placement_configuration {
    availability_domain = "Uocm:EU-FRANKFURT-1-AD-1"

    primary_vnic_subnets {
      subnet_id = oci_core_subnet.workers.id
    }
  }

  lifecycle {
    ignore_changes = [
      instance_pools[0].instance_configuration_id,
      instance_pools[0].size,
      instance_pools[0].freeform_tags["drover-grown"],
    ]
  }
}

# Pool virtual

resource "oci_containerengine_virtual_node_pool" "virtual" {
  cluster_id     = oci_containerengine_cluster.shop.id
  compartment_id = local.drover_compartment
  display_name   = "shop-virtual"
  freeform_tags = {
    drover-cluster  = "shop/pinned000001"
    drover-resource = "virtual"
    note            = "$${not} %%{code}"
    shift           = "late"
    team            = "payments"
  }
  nsg_ids = [oci_core_network_security_group.workers.id]
  size    = 1
  depends_on = [
    oci_identity_policy.services,
    oci_identity_policy.virtual,
    oci_identity_policy.pods,
    oci_identity_tag.cluster,
    oci_identity_policy.machines,
  ]

  initial_virtual_node_labels {
    key   = "drover/pool"
    value = "virtual"
  }

  initial_virtual_node_labels {
    key   = "tier"
    value = "web"
  }

  placement_configurations {
    availability_domain = "Uocm:EU-FRANKFURT-1-AD-3"
    fault_domain        = ["FAULT-DOMAIN-2"]
    subnet_id           = oci_core_subnet.workers.id
  }

  pod_configuration {
    nsg_ids   = [oci_core_network_security_group.pods.id]
    shape     = "Pod.Standard.A1.Flex"
    subnet_id = oci_core_subnet.pods.id
  }

  taints {
    effect = "NoSchedule"
    key    = "burst"
    value  = "true"
  }

  virtual_node_tags {
    freeform_tags = {
      drover-cluster  = "shop/pinned000001"
      drover-resource = "virtual"
      note            = "$${not} %%{code}"
      shift           = "late"
      team            = "payments"
    }
  }

  lifecycle {
    ignore_changes = [size, freeform_tags["drover-grown"]]
  }
}

# What the resources do not say of the cluster's file. `drover import` reads it.
output "drover" {
  value = {
    compartment = local.drover_compartment
    pools = {
      cheap = {
        roll = {
          drainTimeout = "15m0s"
          joinTimeout  = "30m0s"
          pause        = "0s"
          soak         = "1s"
          surge        = "2"
          unavailable  = "0"
        }
        size = 1
      }
      loose = {
        configuration   = oci_core_instance_configuration.loose_unborn.id
        customBootstrap = true
        roll = {
          drainTimeout = "15m0s"
          joinTimeout  = "30m0s"
          pause        = "0s"
          soak         = "1s"
          surge        = "2"
          unavailable  = "0"
        }
        size  = 2
        zones = ["1", "3"]
      }
      managed = {
        faultDomains = [3]
        maxPods      = 62
        roll = {
          drainTimeout = "15m0s"
          joinTimeout  = "30m0s"
          pause        = "0s"
          soak         = "1s"
          surge        = "2"
          unavailable  = "0"
        }
        size     = 1
        taints   = ["own=true:NoSchedule"]
        timeZone = "Europe/Berlin"
        zones    = ["2"]
      }
      pooled = {
        autoscale = {
          max = 4
          min = 1
        }
        faultDomains = [3]
        maxPods      = 62
        roll = {
          drainTimeout = "15m0s"
          joinTimeout  = "30m0s"
          pause        = "0s"
          soak         = "1s"
          surge        = "2"
          unavailable  = "0"
        }
        taints   = ["own=true:NoSchedule"]
        timeZone = "Europe/Berlin"
        zones    = ["2"]
      }
      rdma = {
        roll = {
          drainTimeout = "15m0s"
          joinTimeout  = "30m0s"
          pause        = "0s"
          soak         = "1s"
          surge        = "2"
          unavailable  = "0"
        }
        size  = 1
        zones = ["1"]
      }
      virtual = {
        faultDomains = [2]
        size         = 1
        taints       = ["burst=true:NoSchedule"]
        zones        = ["3"]
      }
    }
  }
}
