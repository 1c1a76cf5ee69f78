//! Referrals, mDNS, registration and the central role: `[discovery]`, `[[referral]]`, `[central]`.
