package org.hibernate.agroal.internal;

/**
 * The JDBC sink reads the name of its default pool from this class, even when it is told to use
 * another. The benchmark pools with c3p0, and each task keeps one connection throughout.
 */
public final class AgroalConnectionProvider {}
