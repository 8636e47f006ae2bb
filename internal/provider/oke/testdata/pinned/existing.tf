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
    "Allow any-user to use compute-capacity-reservations in tenancy where all {request.principal.type = 'nodepool', request.principal.compartment.id = 'ocid1.compartment.oc1..aaaaaaaaother'}",
    "Allow any-user to use key-delegates in tenancy where all {request.principal.type = 'nodepool', request.principal.compartment.id = 'ocid1.compartment.oc1..aaaaaaaaother', target.key.id = 'ocid1.key.oc1..aaaa'}",
    "Allow any-user to use keys in tenancy where all {request.principal.type = 'cluster', request.principal.compartment.id = '${local.drover_compartment}', target.key.id = 'ocid1.key.oc1..bbbb'}",
    "Allow any-user to use tag-namespaces in tenancy where all {request.principal.type = 'cluster', request.principal.compartment.id = '${local.drover_compartment}'}",
    "Allow any-user to use tag-namespaces in tenancy where all {request.principal.type = 'nodepool', request.principal.compartment.id = '${local.drover_compartment}'}",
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
    route_type        = "STATIC"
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
    route_type        = "STATIC"
  }

  route_rules {
    destination       = "all-fra-services-in-oracle-services-network"
    destination_type  = "SERVICE_CIDR_BLOCK"
    network_entity_id = oci_core_service_gateway.main.id
    route_type        = "STATIC"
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
    "Allow any-user to manage instances in compartment id ${local.drover_compartment} where all {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
    "Allow any-user to manage instances in compartment id ocid1.compartment.oc1..aaaaaaaaother where all {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
    "Allow any-user to use network-security-groups in compartment id ${local.drover_compartment} where all {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
    "Allow any-user to use network-security-groups in compartment id ocid1.compartment.oc1..aaaaaaaaother where all {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
    "Allow any-user to use private-ips in compartment id ${local.drover_compartment} where all {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
    "Allow any-user to use private-ips in compartment id ocid1.compartment.oc1..aaaaaaaaother where all {request.principal.type = 'cluster', request.principal.id = '${oci_containerengine_cluster.shop.id}'}",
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
    "Allow dynamic-group id ${oci_identity_dynamic_group.nodes.id} to {CLUSTER_JOIN} in compartment id ${local.drover_compartment} where target.cluster.id = '${oci_containerengine_cluster.shop.id}'",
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
    drover-revision = "6425835376ab"
    user_data       = "H4sIAAAAAAAA/3SSW2/bNgCF3wXkP7DeM6OL461KoAGxVrdSZXeJU+sy7EG8SKJMkRovtmTkxw9pCyTbsFeew3M+gmebbD/AA1WaSXEL/GvvyomlMFQY+DSP9BYMlhs21sq4A5souQNIWkFqNUeLKCJKnqiKosWVc+VA+HrwmvIb06PUzHzLr42pcTdQYe5AwzgV9UCjxeUCv99bvClXtdANVfCDwJIw0d6CXxAz/6YzdDLuBHVHOddYsdHcAdzVSlMTLaxp4PtvaD+9cxETru4cTQ2A1DrDkTAF4AhcarD7vd49WkQ5NdfE+QO8A3ACrtXK5QzRiWJXYgZbJc+NBn+C5+f/FeH8ohplqUNxJwEODl4S+xzN63NdrHk1bEZ0Pwo8HM5J7E9JjFlVpDNappekl22xMbjY4zZbpj5iYY8+hn4V+yMauJctU46XB03i1V84CG087Hw8nNssry5fvXOb7f25Kh5nur9fJbGfJDFZk+JRomU60mHj1Xlov7B1XOWbuSqS9mmZdmUw8XReS/Lp8fyFvT9tn8pV1if+Lr6Zdv3RbvuvXhaE53IOgy0LRyR2Xpmv+mofmqp47KqPG6/ch6c6ODR1vhrJJryUy3TEnx7aJl6zstjxXf/QZvlD+zsLZ5LfnFBgeJZzWxcPFgft53LYXOr4/oTFwWZBqKr9j/eKnYzbKALPANWa/nwDIAG/vv2zXjLh6FkbOhCorAAQCgkRl/gIILSCmR+jhC9OAOGo5EiVmaP7xlAVYS4tgQ0TNb/WVJ0Ypm9NnxnnW0loNCqJqdYvGB34D8A/1w/hlfN3AAAA//+7sRJgWQMAAA=="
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
    size                                = 1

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

resource "oci_core_instance_configuration" "loose_0806ca1e96d1" {
  compartment_id = local.drover_compartment
  display_name   = "shop-loose-0806ca1e96d1"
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
        apiserver_host            = "127.0.0.1"
        cluster_ca_cert           = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJiakNDQVJTZ0F3SUJBZ0lVRy94aFFiSDlVSTdwQkYxaEp5RUhrYWs3VU1Vd0NnWUlLb1pJemowRUF3SXcKRlRFVE1CRUdBMVVFQXhNS2EzVmlaWEp1WlhSbGN6QWVGdzA1T1RFeU16RXlNelUxTURCYUZ3MHdPVEV5TWprdwpNREF3TURCYU1CVXhFekFSQmdOVkJBTVRDbXQxWW1WeWJtVjBaWE13V1RBVEJnY3Foa2pPUFFJQkJnZ3Foa2pPClBRTUJCd05DQUFTc1QwbENuRXBLU1AwWHJSM09FMnZScS9QUWNYNklSMUd3M1JHb3A2VmkvZ0JDZm9XTm9xZjkKRUtWTzRGTHJ6eFh0Rk5abFN6RVNHWkRBRzkyNWpEWTlvMEl3UURBT0JnTlZIUThCQWY4RUJBTUNBb1F3RHdZRApWUjBUQVFIL0JBVXdBd0VCL3pBZEJnTlZIUTRFRmdRVWlpSFNGRzhkdXJqWmdLeDd4Y1RaMFBObnFwUXdDZ1lJCktvWkl6ajBFQXdJRFNBQXdSUUlnZU1KS2ZyUHRPU25wQ21uNkdLV2dMS3I2YlcxMWE2cWdFRWtPSHBOR2MxZ0MKSVFEdHJHaldya0tGZWtOVVFPeXc1NVRSVE5CTE5pRWh0RXRsdENyMlpiZkN6dz09Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K"
        drover-revision           = "f678ea894d10"
        oke-initial-node-labels   = "drover/pool=loose,tier=web"
        oke-k8version             = "v1.34.2"
        oke-max-pods              = "31"
        oke-native-pod-networking = "true"
        oke-tenancy-id            = "ocid1.tenancy.oc1..aaaaaaaatenancy"
        pod-nsgids                = oci_core_network_security_group.pods.id
        pod-subnets               = oci_core_subnet.pods.id
        user_data                 = "H4sIAAAAAAAA/1zOPWvDMBDG8d3g7yC0q2lpKcVGU+rB0HQofaGjIp3rA+lkTqdgf/tCloSsz/B/fofxMJhv4IKZOvVwd982+0wCJOZzW6BTqUbBxbHsEq4QenXMlYLjzWprA+cTsLW6bdrGmMtwqbxiWXJBOfediPNzApJeTRiBXAKrfcw1jISir87ZUZmAzUA+B6S/Th1dgeenW5/AKrvVlBliLJ5xkV752XEBsbrKZF7OuHEbTr8p1rfH97ynjy38fNlbtDFt8x8AAP//a+V8bRABAAA="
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
    drover-revision          = "a7c24d342788"
    kubedns_svc_ip           = "10.96.5.5"
    oke-kubeproxy-proxy-mode = "ipvs"
    user_data                = "H4sIAAAAAAAA/6ST22+jOBTG3yP1f/B0X6YauQHS7JZWrNSwTUpKaJsLEFarlbEdYmJs1jZJQP3jV71I070+zLz6HJ/z+z77mwWzWxhTpZkUV8A+t056vhSGCgOXbU2vQNVww2qkTL9iR0quQS4bQZBqvVPPI0ruqfK805PeSQ/Crwdfp/zCdC01M6/zkTEIbysqzDXYME4Fqqh3irlsSCCYOf2wXCGhN1TBW4ElYaK4AjnS9MeLv/MZejT9I9RbyrnGitXmGuAtUpoa77QxG3j5Che0t/t1xZtwEEm/iks0uSymt9vH5WrlfRe8YRXtpKDfzP6qHmIpNqz4F/QZVQV97+dMm8+orqkgZ18Iw+azorhRmv6OlELt2Rdt1OezV7lOpPNBvAuTaJ9XWZ0dagslNqeV22RLWQS72MaVe8gWrp+lU42SC+YX3vdZ0XXw7d7/e/FTzsw3vuIPn/o5E3297WlqAKRNr9oRpgCsQZ8a3H9b3981OeXUnJPer+ATgEfQb7Tqc5bTI8V9iRkslDxsNPgNPD//ZxG2L1WjGtqjeCsBdmIr8G2et6MDSkc8q8Z1flMLXMWHwLePgY9Zlk7bfDDtglIW6djgdIGLcDC1c+aW+cS1M9+u84pb4WDK8SDWxB/+gR238avIxtWhCJOsW1mHIlzYbZbOW7q4GQa+HQQ+GZF0LvPBtKbV2EKJ2zywkZ8l4zZLg2I5mG7XzpFP25Ekd/PDA7vcz5brYVgGduRfHKNy18zKlRU67mHdus6MuXUuImudDMts4ZosnW+zydhaL9w9cuINSoY1GbvdejCt8d1TsfFHbJ1GPCqfijB5Kh6Z25LkYp87hocJb1D61GCnuF9X4w75N3ss4iZ0XJUt3vWKSAa+ZdAgZlly5MS3Ob2bt+uFvcUV6QIfmzCd8szhHZnEbZiSmkwKQybjOhfz7jFxB3lpW1jE/GE33K+cSGbJ3M4nqxevzDotDJ64O9xZzozdmDCJNEkjK0sDk02G3ePy9hCWOycsV020wPfg+T2SABLw88e/U0omerrVhlYEqkYACIWEOZd4ByBsBDPv4YAvnQDCWsmaKtN6NxtDlfcW5w0TiJ9rqvYM049N94zzmSTUq5XEVOsXjC34B8BfUwjhSe/PAAAA//+oVbFBqQUAAA=="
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
    size                                = 1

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

resource "oci_core_instance_configuration" "pooled_b285bb27cd1e" {
  compartment_id = "ocid1.compartment.oc1..aaaaaaaaother"
  display_name   = "shop-pooled-b285bb27cd1e"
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
        apiserver_host            = "127.0.0.1"
        cluster_ca_cert           = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJiakNDQVJTZ0F3SUJBZ0lVRy94aFFiSDlVSTdwQkYxaEp5RUhrYWs3VU1Vd0NnWUlLb1pJemowRUF3SXcKRlRFVE1CRUdBMVVFQXhNS2EzVmlaWEp1WlhSbGN6QWVGdzA1T1RFeU16RXlNelUxTURCYUZ3MHdPVEV5TWprdwpNREF3TURCYU1CVXhFekFSQmdOVkJBTVRDbXQxWW1WeWJtVjBaWE13V1RBVEJnY3Foa2pPUFFJQkJnZ3Foa2pPClBRTUJCd05DQUFTc1QwbENuRXBLU1AwWHJSM09FMnZScS9QUWNYNklSMUd3M1JHb3A2VmkvZ0JDZm9XTm9xZjkKRUtWTzRGTHJ6eFh0Rk5abFN6RVNHWkRBRzkyNWpEWTlvMEl3UURBT0JnTlZIUThCQWY4RUJBTUNBb1F3RHdZRApWUjBUQVFIL0JBVXdBd0VCL3pBZEJnTlZIUTRFRmdRVWlpSFNGRzhkdXJqWmdLeDd4Y1RaMFBObnFwUXdDZ1lJCktvWkl6ajBFQXdJRFNBQXdSUUlnZU1KS2ZyUHRPU25wQ21uNkdLV2dMS3I2YlcxMWE2cWdFRWtPSHBOR2MxZ0MKSVFEdHJHaldya0tGZWtOVVFPeXc1NVRSVE5CTE5pRWh0RXRsdENyMlpiZkN6dz09Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K"
        color                     = "blue"
        drover-revision           = "b42a8a1660ea"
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
        user_data                 = "H4sIAAAAAAAA/6RVXY+jOBZ9L6n/A9P7MqMRU5ikeifdykqVFFAhgWoMviZerVZgXIGy+RgwFYj6x6/S3aPpnf14mHnlXu45Pva5J9gFjgmiH6q2eW+gn6w3N9u20aLRZjJ34r1Rj0pXXdbr27qaRPHByNuxKbJ+Xr9dr4u+fRX9ev32zc2bG9P87cNvUx6qoWuHSn+en2md8bIWjf5gPFdKNFkt1m+5asdi11T67TfgfdYMz6I3nYa3RdWc3ht5Noh3y9/z02LSt5M5lEKpgfdVpz8YvMz6Qej121E/mz9/JrebnddjrcbDImy3Nbxk3s8n3yk/JoSs/xR5XdXi0jbiD3P/fHqTt81zdfov1APRn8TXflUN+vus60RT/PBjUXH9fS/42A/in1nfZ/MPPw66//6Hz8e1wyFfgDzQ8DWvWcfOnZVRpES9GlnSnnYSEK9XZxavtiz1h4wuq+1p/eekuFzML//9fy3+mlf6D97iX767zavmdihvBqENU4w3tSyq3jA741ZofvsF/laOuVBC/1Tc/N34zjAn43Yc+ltV5WIS/LbllXnq2/PzYPzD+PTpfxbN+VrV/ShuBC9bg9tg7bZI5fPmnKUbxWq3y++7htdw3m3RtNvyiqX+nC/8y+6lPaWu5mnMT4eFj/Jq9ZJ7K8S2qMtrZR0WvuILGIrt3S/cXo3b2i+5fTodbLCO8+o1s8lrbmt1oGrkC1zm3nn8XI9RyT11Yalvs3SnGb2T3Ft1eROd/Iszh/PyfHi5H4Mrboz6gvoq98A60LA80FDxa581JcEjDsjFfSAKZKxwF0kcg+yAIMhi5ZyxgphcNlbiBufCCfuAdAmQrjtS/YRdl8YKZ4FzvBAE+0i159xlsUikdSTMyyB0cpcl4OEFoZoJz3X5A8RAy5lCcQkQgwCYDJy7ERAMibebuNOpnK4WRIEXoPB4tHScu74HkkwR8oE5fgiKeQTKNlHBjNOO5nQqwYJzAMWQuWGFraVNoKDYxu+ixCUB+B4DMoXKP+bOncpdWIILcYQU0JcwjD0cgQQaAk75oy+LxeaJyCs+BiJDBon7AKpscQ09ViHOKf4Itd5HClMicUVddwmIT2BDGjeYZtIvwSJTgI4TkT7FpBtpEnq57czc3QCWbE+o3ueqveB6VQbNJorsaUsUhliGMngAhwB44AUTSYsKkztEVLlNXDJFaZHGTpckyf0dlmikKnwhF4UBiidK7vrcDUOg0SVJ3H3s7S5R4tOcapu+bPbY7fQTlCRP1JLWXR8jHwq3IEL5j+CU+7AGL3vYxNkFyqNkT6HyaSLLNEP+ljRdL8hdyh1IwZvshMAQIAAifRI43QjelMUAJHNCDEhaRF3fA4ZE+lVAjhciS0mVv+FuAZn0gQDzYnI+x9Kn1MNb9rChkXW+cMfPrnr9Oo9IFucUx6CKgbuhl8giFnXZM7fccyg0cyaFvciiiRsfCfIiuapyyRYApcRuO+VO95AtsA22HsLa/SWSDFMP74lkT5Fyj8wNAeg0UkWmGAUzbRTErh9BskMFcuYghafMxgG8+DKB4BInPsu9cJlA4QZ1mDKHxbDAEbHKbYJ2c5KWWeCgA0HMwxTvYlmWuYfvjsnGwqhLC2dFQbKIQfkSkDtKVEhxAtcbR9z106v+1PUvzIEnQdDAPZVl1tJmj+35iYTdF79uLKIIwkS5iWSQu/6e1Hq4+pFIFvzq13j+vfdhWTz65YG6M1sEJ3+2NK+hydLQuu6QwlZWtkXWkaqxeAxW+aIYP6Z4Lih5l9Sr5GiXij3CwOJ7faCoFFt0zm18+Zgc593W0kd7QnyBFa+QzJtgFST341NyHMN4ifxzuzY+fY0/wyyMv327p1/aqrkZ5kGLujD7sTFMs2nNXLVcGqY5NpX+GkTmtdMwza5vO9HreX3/rEW//hKdz1WTqZ8G0b9WXHzbtK+UCtpCrLu+5WIYrjRK4z8I/Hvimeabm38FAAD///gLqV4VCQAA"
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
  instance_configuration_id = oci_core_instance_configuration.pooled_b285bb27cd1e.id
  size                      = 1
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

resource "oci_core_instance_configuration" "rdma_ab3aefa62b01" {
  compartment_id = local.drover_compartment
  display_name   = "shop-rdma-ab3aefa62b01"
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
        apiserver_host            = "127.0.0.1"
        cluster_ca_cert           = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJiakNDQVJTZ0F3SUJBZ0lVRy94aFFiSDlVSTdwQkYxaEp5RUhrYWs3VU1Vd0NnWUlLb1pJemowRUF3SXcKRlRFVE1CRUdBMVVFQXhNS2EzVmlaWEp1WlhSbGN6QWVGdzA1T1RFeU16RXlNelUxTURCYUZ3MHdPVEV5TWprdwpNREF3TURCYU1CVXhFekFSQmdOVkJBTVRDbXQxWW1WeWJtVjBaWE13V1RBVEJnY3Foa2pPUFFJQkJnZ3Foa2pPClBRTUJCd05DQUFTc1QwbENuRXBLU1AwWHJSM09FMnZScS9QUWNYNklSMUd3M1JHb3A2VmkvZ0JDZm9XTm9xZjkKRUtWTzRGTHJ6eFh0Rk5abFN6RVNHWkRBRzkyNWpEWTlvMEl3UURBT0JnTlZIUThCQWY4RUJBTUNBb1F3RHdZRApWUjBUQVFIL0JBVXdBd0VCL3pBZEJnTlZIUTRFRmdRVWlpSFNGRzhkdXJqWmdLeDd4Y1RaMFBObnFwUXdDZ1lJCktvWkl6ajBFQXdJRFNBQXdSUUlnZU1KS2ZyUHRPU25wQ21uNkdLV2dMS3I2YlcxMWE2cWdFRWtPSHBOR2MxZ0MKSVFEdHJHaldya0tGZWtOVVFPeXc1NVRSVE5CTE5pRWh0RXRsdENyMlpiZkN6dz09Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K"
        drover-revision           = "4e636a65b7e2"
        oke-initial-node-labels   = "drover/pool=rdma,tier=web"
        oke-k8version             = "v1.34.2"
        oke-max-pods              = "31"
        oke-native-pod-networking = "true"
        oke-tenancy-id            = "ocid1.tenancy.oc1..aaaaaaaatenancy"
        pod-nsgids                = oci_core_network_security_group.pods.id
        pod-subnets               = oci_core_subnet.pods.id
        user_data                 = "H4sIAAAAAAAA/3RV35Obuhl935n8D9z0mRjw+rabjDsTexExXnAR6BNWpw9IaBcs8eOCiDGTP77jpHdu2s595RzOOfNJ51N0iHwb5DDWXfvRcj847x72XWtka+zs1suPVjNpU/fFYFZNPcvyk8W7qS2L4bZ9v92WQ/dVDtvt+3cP7x5s+48Pf6g812PfjbX5rl8YU4iqka35ZL3WWrZFI7fvl8X+8d/7n8yHoh1f5WD7rejKun37aP2V1+Z/0xk5m9Vsj5XUehRD3ZtPlqiKYZRm+34yr/bfvkf7yy8rXrersXoYpbFsOT00qqwHy+6tlTRi9cN+pSYutTQfyod/Wr9Y9mytpnFY6ZrLWYpVJ2r7beiur6P1L+vbtz8F7dsdNcMkH6SoOkt44Bz2rua33bXId5o1qOef+1Y0cD3s3fmwFzXLwxtfh8vh0r3lyIg8FW8v69Dl9dOFB08u27s9b7Tzsg61WMNY7je/Ce9p2jdhJby3txcPnPPt6Wvhka/cM/qF6kmsccWD6/QdT91KBHpheeix/GAY3SgRPPW8Td7Cxb/Ft8fry+XzFN19U3coaah5AM4LjasXGmtx5zlzFn3BEVnQM9GgUo37ROEUVA/EhSLV/hVrSMmyczIUXUs/HiLSZ0D6/kzNCSNEU42LyD8vxIVjorsrRyyVmXLOhAUFxD5HLIMArwk1TAYIiWdIgVY3CuUSuQwiYCryNxO4MGbBYRZ+rzl9WhMNQeTG57NjUo7CABSZEzcE5ocxaBYQqLpMRzec95TTuQIHrhGUY4HiGjuPHoGSYg//mmSIRBAGDMgc6/DM/Y3mCB4BQZq4GugljtMAJ6CAxoBz8SVU5Xp3Iuruj4GomEGGnkFXHW5gwDrGnOJ/QGOOicaUKFxThB7BFTN4kKctpoUKK3DIHLnnmaiQYtJPNIsD7vk3gXaAFTsSao5cdwtunqqo3SWJN++JxpCqWEXP4BOAAIJoJnlZY7Jxia72GSJzkpd56vdZln3eYOVOVMcXsmgMUJ4o2QwcxTHQZMkydEyDw5JkIeXUePSyO2LUmxNUhGf6kTb9kLohlKgkUodfwK+OcQNB8bxLiwWqs2KnWIc0U1VeuOGetP0gySYXPuQQzF5GYIxcAKJCEvn9BMFcpACk8GMMrnKIvt8HDJkK64icF6IqRXW4E6iEQoVAgAUpuV5TFVIa4D173tHEuS7CD4v7vH7XI4qlnOIUdDkKFAeZKlPZVAND1VFAaZg/axwkDs1QeiZukKinmiu2BqgURt3M/f65WGMPPDPGDfotUQzTAB+JYqdEozNDMQCdJ6rJnLrRjbYaUhQmkB3c0vVvUQ6nwsMRXEKVQbSkWch4ED9mUKKoiXPmsxTWOCFOtc/cwy3LqyLy3RfisgBTfEhVVfEAb87ZzsFun5f+EwXFEgbVJSIbSnRMcQb3E3cFCvP7/CkKF+bDSRJ3FIEuCufRY1+664nE/Y++7hyiiYuJRpliwFF4JI0Z730kikW/9zW9iaP1zeLFKH99tOzS+vvPu/HS1e3DeBuNbEp7mFrLttvO5roTyrLtqa3Nf5a/fWdatt0PXS8Hc9t+fjVy2ArdTaX9WreF/jDK4Wst5M+kY6111JVy2w+dkON4j1FZ/xfgv18Z23738O8AAAD///FD7AXBBgAA"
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
    instance_configuration_id = oci_core_instance_configuration.rdma_ab3aefa62b01.id
    size                      = 1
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
        configuration   = oci_core_instance_configuration.loose_0806ca1e96d1.id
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

# What exists already. Terraform passes over any that it has in its state.

import {
  to = oci_identity_policy.services
  id = "ocid1.policy.oc1.eu-frankfurt-1.aaaaaaaaff961a803127a57c0a7219e2bfdbc9d51dde4d47c05fdbc17be5"
}

import {
  to = oci_identity_policy.virtual
  id = "ocid1.policy.oc1.eu-frankfurt-1.aaaaaaaacca083e0ff74a39e5aa22f6aad168277fe841ad827c1636c9b37"
}

import {
  to = oci_core_vcn.main
  id = "ocid1.vcn.oc1.eu-frankfurt-1.aaaaaaaade228a8977779888e29de12114608a5bd348ad3257be5f6d5ac4"
}

import {
  to = oci_core_internet_gateway.main
  id = "ocid1.internetgateway.oc1.eu-frankfurt-1.aaaaaaaa3dd7c0b3062b51ea470b36466566a9455d3a3d8d8aab87030242"
}

import {
  to = oci_core_nat_gateway.main
  id = "ocid1.natgateway.oc1.eu-frankfurt-1.aaaaaaaafe1f2887b90bce74115d81a4b4e106ce1235c47158fa86e867fd"
}

import {
  to = oci_core_service_gateway.main
  id = "ocid1.servicegateway.oc1.eu-frankfurt-1.aaaaaaaaafb50fe91505bff45a50afd61c22aa3ee789c4930e15a27a267e"
}

import {
  to = oci_core_route_table.public
  id = "ocid1.routetable.oc1.eu-frankfurt-1.aaaaaaaa23c09cee7c45717f1be351c1f0562580b1f41874205720f2bae3"
}

import {
  to = oci_core_route_table.private
  id = "ocid1.routetable.oc1.eu-frankfurt-1.aaaaaaaa12081f1528db644346ade8ba385c04451bf551480f92e3604eb9"
}

import {
  to = oci_core_security_list.machines
  id = "ocid1.securitylist.oc1.eu-frankfurt-1.aaaaaaaaf5063c2879c3b65089bd01e67d46de03c372ac552b8dd06ffac9"
}

import {
  to = oci_core_security_list.balancers
  id = "ocid1.securitylist.oc1.eu-frankfurt-1.aaaaaaaa6792f4eb88999f4ff3d65a328403caccc59c1f4787725eee3706"
}

import {
  to = oci_core_subnet.api
  id = "ocid1.subnet.oc1.eu-frankfurt-1.aaaaaaaadbef6400c2eb392cc61bd087eb6b82ef4c6070c737b70aba00b2"
}

import {
  to = oci_core_subnet.workers
  id = "ocid1.subnet.oc1.eu-frankfurt-1.aaaaaaaa0e9ee30c4ee20fc4e6a442063c3c3b2e5e3d589d790ba5f2deb6"
}

import {
  to = oci_core_subnet.pods
  id = "ocid1.subnet.oc1.eu-frankfurt-1.aaaaaaaac4a541798af5a4dfb350db2e54868c2c6fd809530aabb2fbd1ee"
}

import {
  to = oci_core_subnet.public_workers
  id = "ocid1.subnet.oc1.eu-frankfurt-1.aaaaaaaa5b9b4a0aa5ce655c6081cf8d39ae2f20fc430964ef1355965ffd"
}

import {
  to = oci_core_subnet.balancers
  id = "ocid1.subnet.oc1.eu-frankfurt-1.aaaaaaaadf6be94a780debfe008a92ec116447ef4d35cc1bd850acfef5e2"
}

import {
  to = oci_bastion_bastion.main
  id = "ocid1.bastion.oc1.eu-frankfurt-1.aaaaaaaa119665954949c97a0af757abe2263fbca51523f2a7e64302a23b"
}

import {
  to = oci_core_network_security_group.api
  id = "ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa31edad69777fcf8f626b5f17777038eded8a8c01f82df6141136"
}

import {
  to = oci_core_network_security_group.workers
  id = "ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa85ea187073a23097e80ac16755f268aa97c24ac8c58f3ad75762"
}

import {
  to = oci_core_network_security_group.pods
  id = "ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa1f3d39cec837d72118bfa2e4e5b90e04f658d1094aab9a5327fc"
}

import {
  to = oci_containerengine_cluster.shop
  id = "ocid1.cluster.oc1.eu-frankfurt-1.aaaaaaaa75ee4c7dde82e3935744dba3da8809ef65195b4abec95156ee32"
}

import {
  to = oci_identity_policy.pods
  id = "ocid1.policy.oc1.eu-frankfurt-1.aaaaaaaa5530fc06c290cb47d7f2cbbed5104c99cda72050ad8f3373d011"
}

import {
  to = oci_identity_tag_namespace.machines
  id = "ocid1.tagnamespace.oc1.eu-frankfurt-1.aaaaaaaababf4ce8be412c0617af0dd075cb4e221c65eec062574ed64ff8"
}

import {
  to = oci_identity_tag.cluster
  id = "tagNamespaces/ocid1.tagnamespace.oc1.eu-frankfurt-1.aaaaaaaababf4ce8be412c0617af0dd075cb4e221c65eec062574ed64ff8/tags/cluster"
}

import {
  to = oci_identity_dynamic_group.nodes
  id = "ocid1.dynamicgroup.oc1.eu-frankfurt-1.aaaaaaaa988626badf63d7712a4df737d5d56cabcc2e7c8236284b322a25"
}

import {
  to = oci_identity_dynamic_group.autoscaler
  id = "ocid1.dynamicgroup.oc1.eu-frankfurt-1.aaaaaaaa7e44cda88ce9390f92ef01c40a2408fd97e56a4f7cc582b2ca86"
}

import {
  to = oci_identity_policy.machines
  id = "ocid1.policy.oc1.eu-frankfurt-1.aaaaaaaa1ac393103e9d7b972ca2e5ac32654a2794d64f90874df268124b"
}

import {
  to = oci_core_network_security_group_security_rule.api_all_out
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa31edad69777fcf8f626b5f17777038eded8a8c01f82df6141136/securityRules/32252E"
}

import {
  to = oci_core_network_security_group_security_rule.api_path_discovery_from_0_0_0_0_0
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa31edad69777fcf8f626b5f17777038eded8a8c01f82df6141136/securityRules/5B2A84"
}

import {
  to = oci_core_network_security_group_security_rule.api_tcp_6443_from_workers
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa31edad69777fcf8f626b5f17777038eded8a8c01f82df6141136/securityRules/8BB22A"
}

import {
  to = oci_core_network_security_group_security_rule.api_tcp_6443_from_pods
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa31edad69777fcf8f626b5f17777038eded8a8c01f82df6141136/securityRules/FDE7EB"
}

import {
  to = oci_core_network_security_group_security_rule.api_tcp_6443_from_api
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa31edad69777fcf8f626b5f17777038eded8a8c01f82df6141136/securityRules/D8539C"
}

import {
  to = oci_core_network_security_group_security_rule.api_tcp_6443_from_10_0_0_0_18
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa31edad69777fcf8f626b5f17777038eded8a8c01f82df6141136/securityRules/DA3323"
}

import {
  to = oci_core_network_security_group_security_rule.api_tcp_6443_from_203_0_113_0_24
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa31edad69777fcf8f626b5f17777038eded8a8c01f82df6141136/securityRules/27BF8D"
}

import {
  to = oci_core_network_security_group_security_rule.api_tcp_12250_from_workers
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa31edad69777fcf8f626b5f17777038eded8a8c01f82df6141136/securityRules/BC77EF"
}

import {
  to = oci_core_network_security_group_security_rule.api_tcp_12250_from_pods
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa31edad69777fcf8f626b5f17777038eded8a8c01f82df6141136/securityRules/C27275"
}

import {
  to = oci_core_network_security_group_security_rule.pods_all_out
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa1f3d39cec837d72118bfa2e4e5b90e04f658d1094aab9a5327fc/securityRules/AEF294"
}

import {
  to = oci_core_network_security_group_security_rule.pods_path_discovery_from_0_0_0_0_0
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa1f3d39cec837d72118bfa2e4e5b90e04f658d1094aab9a5327fc/securityRules/629291"
}

import {
  to = oci_core_network_security_group_security_rule.pods_all_from_workers
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa1f3d39cec837d72118bfa2e4e5b90e04f658d1094aab9a5327fc/securityRules/D85C2F"
}

import {
  to = oci_core_network_security_group_security_rule.pods_all_from_pods
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa1f3d39cec837d72118bfa2e4e5b90e04f658d1094aab9a5327fc/securityRules/D65CFE"
}

import {
  to = oci_core_network_security_group_security_rule.pods_all_from_api
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa1f3d39cec837d72118bfa2e4e5b90e04f658d1094aab9a5327fc/securityRules/C432A4"
}

import {
  to = oci_core_network_security_group_security_rule.workers_all_out
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa85ea187073a23097e80ac16755f268aa97c24ac8c58f3ad75762/securityRules/BD5055"
}

import {
  to = oci_core_network_security_group_security_rule.workers_path_discovery_from_0_0_0_0_0
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa85ea187073a23097e80ac16755f268aa97c24ac8c58f3ad75762/securityRules/37470F"
}

import {
  to = oci_core_network_security_group_security_rule.workers_tcp_22_from_10_0_0_0_18
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa85ea187073a23097e80ac16755f268aa97c24ac8c58f3ad75762/securityRules/5E3178"
}

import {
  to = oci_core_network_security_group_security_rule.workers_all_from_workers
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa85ea187073a23097e80ac16755f268aa97c24ac8c58f3ad75762/securityRules/617AB2"
}

import {
  to = oci_core_network_security_group_security_rule.workers_all_from_pods
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa85ea187073a23097e80ac16755f268aa97c24ac8c58f3ad75762/securityRules/40FA99"
}

import {
  to = oci_core_network_security_group_security_rule.workers_all_from_api
  id = "networkSecurityGroups/ocid1.networksecuritygroup.oc1.eu-frankfurt-1.aaaaaaaa85ea187073a23097e80ac16755f268aa97c24ac8c58f3ad75762/securityRules/E28E59"
}

import {
  to = oci_containerengine_addon.CertManager
  id = "clusters/ocid1.cluster.oc1.eu-frankfurt-1.aaaaaaaa75ee4c7dde82e3935744dba3da8809ef65195b4abec95156ee32/addons/CertManager"
}

import {
  to = oci_containerengine_addon.CoreDNS
  id = "clusters/ocid1.cluster.oc1.eu-frankfurt-1.aaaaaaaa75ee4c7dde82e3935744dba3da8809ef65195b4abec95156ee32/addons/CoreDNS"
}

import {
  to = oci_containerengine_node_pool.cheap
  id = "ocid1.nodepool.oc1.eu-frankfurt-1.aaaaaaaa85c333a114ecf15bc7600e09c0b79dc51bb7fb088227c206d5de"
}

import {
  to = oci_core_instance_configuration.loose_0806ca1e96d1
  id = "ocid1.instanceconfiguration.oc1.eu-frankfurt-1.aaaaaaaa803f1f266f50c3116d45858ceb6959890ca9cfec9834f05e523c"
}

import {
  to = oci_containerengine_node_pool.managed
  id = "ocid1.nodepool.oc1.eu-frankfurt-1.aaaaaaaa5ad7fdf9afdfd1866ca8ab5aa02d17c322eb7c6046cee2c5a543"
}

import {
  to = oci_core_instance_configuration.pooled_b285bb27cd1e
  id = "ocid1.instanceconfiguration.oc1.eu-frankfurt-1.aaaaaaaa294d4f3066a8c20ce87246eb7106c0530ffae73397f73b025d30"
}

import {
  to = oci_core_instance_pool.pooled
  id = "ocid1.instancepool.oc1.eu-frankfurt-1.aaaaaaaa4e3a7d79ffa6fcd6b5a3c51554dd3122de16f4b98e28d6d17271"
}

import {
  to = oci_core_instance_configuration.rdma_ab3aefa62b01
  id = "ocid1.instanceconfiguration.oc1.eu-frankfurt-1.aaaaaaaa195b309e770b646a0244f6a9e9e39ffcc31ab0bd38c3e1d1b133"
}

import {
  to = oci_core_cluster_network.rdma
  id = "ocid1.clusternetwork.oc1.eu-frankfurt-1.aaaaaaaaea8425d9991a7a0e6e015cd63f01ab0edff1a9641e5a8538a323"
}

import {
  to = oci_containerengine_virtual_node_pool.virtual
  id = "ocid1.virtualnodepool.oc1.eu-frankfurt-1.aaaaaaaa20bc6389ab901f1194f389741cbac2a61799e192da4366ea5567"
}
