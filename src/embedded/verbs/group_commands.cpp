#include "embedded/verbs/verbs_file.hpp"

namespace rdmx::embedded {

int VerbsFile::attach(const ib_uverbs_attach_mcast& request) {
    const QueuePair* member = owned(node_->adapter.queue_pairs, request.qp_handle);
    if (member == nullptr || member->description.type != QueuePairType::datagram) return EINVAL;
    if (node_->adapter.infiniband && !subnet::is_multicast_lid(request.mlid)) return EINVAL;
    return node_->adapter.groups.attach(Gid{std::to_array(request.gid)}, member->description.number);
}

int VerbsFile::detach(const ib_uverbs_detach_mcast& request) {
    const QueuePair* member = owned(node_->adapter.queue_pairs, request.qp_handle);
    if (member == nullptr) return ENOENT;
    return node_->adapter.groups.detach(Gid{std::to_array(request.gid)}, member->description.number);
}

}  // namespace rdmx::embedded
